/** Two things that Python's Jinja does and the library does not, on which published templates rely for tool calls. */

/** How the library holds the items of a list or a mapping. */
interface Held {
  value: unknown;
}
interface Node {
  type?: string;
  [part: string]: unknown;
}

const ESCAPES: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function repr(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map((item: Held) => repr(item.value)).join(", ")}]`;
  if (value instanceof Map)
    return `{${Array.from(value, ([key, item]) => `${repr(key)}: ${repr(item.value)}`).join(", ")}}`;
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "string") return String(value ?? "None");
  const escaped = value.replace(/[\\\n\r\t]/g, (sign) => ESCAPES[sign] ?? sign);
  return value.includes("'") && !value.includes('"') ? `"${escaped}"` : `'${escaped.replaceAll("'", "\\'")}'`;
}

/** What a mended template calls. */
export const PYTHON_FUNCTIONS = {
  python_str: (value: unknown): string => (typeof value === "string" ? value : value === undefined ? "" : repr(value)),
};

const name = (value: string): Node => ({ type: "Identifier", value });
const call = (callee: string, argument: unknown): Node => ({
  type: "CallExpression",
  callee: name(callee),
  args: [argument],
});

/** Changes a parsed template, so that `| string` is Python's `str`, and a loop over what is undefined is empty. */
export function mend(parsed: unknown): void {
  if (typeof parsed !== "object" || parsed === null) return;
  for (const part of Object.values(parsed)) mend(part);
  const node = parsed as Node;
  if (node.type === "FilterExpression" && (node.filter as Node).value === "string") {
    Object.assign(node, call("python_str", node.operand));
  } else if (node.type === "For" && (node.iterable as Node).type !== "SelectExpression") {
    const filter = call("default", { type: "ArrayLiteral", value: [] });
    node.iterable = { type: "FilterExpression", operand: node.iterable, filter };
  }
}
