import { pixels } from "./units";

const length = document.querySelector("input")!;
const result = document.querySelector("output")!;

function show(): void {
  result.value = `${pixels(length.valueAsNumber || 0, 300)} pixels at 300 dpi`;
}

length.addEventListener("input", show);
show();
