// How the field builder reads and changes each type of schema. Every change returns a new value
// and keeps whatever keywords the builder does not know.

import { isRaw } from "./format.js";

export const KINDS = [
  ["string", "Text"],
  ["number", "Number"],
  ["integer", "Whole number"],
  ["boolean", "Yes or no"],
  ["date", "Date"],
  ["codice-fiscale", "Codice fiscale"],
  ["partita-iva", "Partita IVA"],
  ["iban", "IBAN"],
  ["object", "Group"],
];
const FORMATS = ["date", "codice-fiscale", "partita-iva", "iban"];
const isKind = (name) => KINDS.some(([kind]) => kind === name);

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isRaw(value);
const omit = (object, ...keys) =>
  Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key)));
const asObject = (node) => (isObject(node) ? node : {});
const typesOf = (node) => [asObject(node).type ?? []].flat().filter((type) => type !== "null");
const isOnly = (node, type) => typesOf(node).join() === type;

const jsonschema = {
  canRequire: true,
  canDescribe: () => true,
  blank: () => ({ type: ["string", "null"] }),
  isList: (node) => isOnly(node, "array") && isObject(node.items),
  item: (node) => node.items,
  withItem: (node, items) => ({ ...node, items }),
  listOf: (node) =>
    jsonschema.withDescription(
      { type: "array", items: omit(asObject(node), "description") },
      jsonschema.description(node),
    ),
  unlisted: (node) => jsonschema.withDescription(node.items, jsonschema.description(node)),
  relisted: (earlier, list) => ({ ...omit(earlier, "description"), ...list, type: earlier.type }),
  kind(node) {
    if (isOnly(node, "string") && FORMATS.includes(node.format)) return node.format;
    if (!typesOf(node).length && isObject(node?.properties)) return "object";
    return isKind(typesOf(node).join()) ? typesOf(node)[0] : "other";
  },
  withKind(node, kind) {
    const isFormat = FORMATS.includes(kind);
    const rest = omit(
      asObject(node),
      "type",
      "format",
      "properties",
      "required",
      "items",
      "enum",
      "$ref",
      "anyOf",
      "oneOf",
    );
    if (kind === "object") return { type: kind, ...rest, properties: {} };
    return {
      type: [isFormat ? "string" : kind, "null"],
      ...(isFormat && { format: kind }),
      ...rest,
    };
  },
  description: (node) => String(node?.description ?? ""),
  withDescription: (node, description) =>
    description ? { ...asObject(node), description } : omit(asObject(node), "description"),
  fields: (group) =>
    Object.entries(asObject(group.properties)).map(([name, node]) => ({
      name,
      node,
      required: [group.required].flat().includes(name),
    })),
  withFields(group, fields) {
    const undeclared = [group.required ?? []]
      .flat()
      .filter((name) => !Object.hasOwn(asObject(group.properties), name));
    const required = [
      ...new Set([
        ...fields.filter((field) => field.required).map((field) => field.name),
        ...undeclared,
      ]),
    ];
    const properties = Object.fromEntries(fields.map((field) => [field.name, field.node]));
    return { ...omit(group, "required"), properties, ...(required.length && { required }) };
  },
  // A required field that may be null would require nothing.
  withRequired(node, required) {
    const [type] = typesOf(node);
    if (typesOf(node).length !== 1 || ["object", "array"].includes(type)) return node;
    return { ...node, type: required ? type : [type, "null"] };
  },
};

/** A hint such as "number|null: the total". As for the pod, "number of the case" is free text. */
function parseHint(node) {
  const hint = typeof node === "string" ? node : "";
  const [, kind, description] = /^([\w-]+)(?:\|null|(?! \w))(?::? (.*))?$/s.exec(hint) ?? [];
  return isKind(kind) && kind !== "object"
    ? { kind, description: description ?? "" }
    : { kind: "other", description: hint };
}

const hint = ({ kind, description }) =>
  kind === "other" ? description : `${kind}|null${description && `: ${description}`}`;

const template = {
  canRequire: false,
  canDescribe: (item) => item === null || typeof item !== "object",
  blank: () => "string|null",
  isList: (node) => Array.isArray(node),
  item: (node) => node[0] ?? "",
  withItem: (node, item) => [item, ...node.slice(1)],
  listOf: (node) => [node],
  unlisted: (node) => node[0] ?? "",
  relisted: (earlier, [item]) => template.withItem(earlier, item),
  kind: (node) => (isObject(node) ? "object" : parseHint(node).kind),
  withKind: (node, kind) => (kind === "object" ? {} : hint({ ...parseHint(node), kind })),
  description: (node) => parseHint(Array.isArray(node) ? node[0] : node).description,
  withDescription: (node, description) =>
    Array.isArray(node)
      ? template.withItem(node, template.withDescription(node[0], description))
      : hint({ ...parseHint(node), description }),
  fields: (group) => Object.entries(group).map(([name, node]) => ({ name, node })),
  withFields: (_, fields) => Object.fromEntries(fields.map((field) => [field.name, field.node])),
};

/** By the file's type, or else by its look, as the pod decides. */
export function dialectOf({ type, schema }) {
  const looksFormal =
    isObject(schema) && ["$schema", "$ref", "properties"].some((key) => key in schema);
  return (type ? String(type).toLowerCase() === "jsonschema" : looksFormal) ? jsonschema : template;
}
