"""A real vision model on the CPU, behind the stand-in's routes and with `vllm serve`'s arguments.

`transformers serve` would drop special tokens, so this calls `generate` itself. With --replies, it
keeps each reply in that folder, and a request that comes again costs nothing.
"""

import argparse
import functools
import hashlib
import io
import json
import os
import threading
from pathlib import Path

from tests.support.model_server import ModelServer, image_of, text_of


@functools.cache
def load(folder):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    # The model's own type is the quicker only where the processor has instructions for it.
    dtype = torch.bfloat16 if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else torch.float32
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
    return AutoProcessor.from_pretrained(folder), model


def generate(folder, body):
    from PIL import Image

    processor, model = load(folder)
    content = [{"type": "image"}, {"type": "text", "text": text_of(body["messages"][0])}]
    messages = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    image = Image.open(io.BytesIO(image_of(body))).convert("RGB")
    inputs = processor(text=prompt, images=[image], return_tensors="pt").to(model.dtype)
    # A page of the tests takes a few hundred tokens; a loop must not hold the run for an hour.
    cap = min(body["max_tokens"], 600)
    whole = model.generate(**inputs, max_new_tokens=cap, do_sample=False, use_cache=True)
    prompt_tokens = inputs["input_ids"].shape[1]
    ids = whole[0, prompt_tokens:].tolist()
    cut = ids[-1] != processor.tokenizer.eos_token_id
    skip = body.get("skip_special_tokens", True)
    text = processor.decode(ids if cut else ids[:-1], skip_special_tokens=skip)
    return {"text": text, "cut": cut, "prompt_tokens": prompt_tokens}


class GenerateServer(ModelServer):
    def __init__(self, options):
        key = os.environ.get("VLLM_API_KEY", "")
        super().__init__(options.served_model_name, key=key, port=options.port)
        self._options, self._one_at_a_time = options, threading.Lock()

    def complete(self, body):
        request = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
        kept = self._options.replies / f"{request}.json"
        with self._one_at_a_time:
            if not kept.exists():
                kept.write_text(json.dumps(generate(self._options.model, body)))
        return self._completion(body, **json.loads(kept.read_text()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--replies", type=Path, required=True)
    GenerateServer(parser.parse_known_args()[0]).serve_forever()
