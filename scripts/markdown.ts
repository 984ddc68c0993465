/** The first row is the header. */
export function markdownTable([header = [], ...rows]: string[][]): string {
  return [header, header.map(() => "---"), ...rows].map((row) => `| ${row.join(" | ")} |\n`).join("");
}
