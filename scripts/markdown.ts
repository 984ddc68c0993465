/** The first row is the header. */
export function printTable([header = [], ...rows]: string[][]): void {
  for (const row of [header, header.map(() => "---"), ...rows]) console.log(`| ${row.join(" | ")} |`);
  console.log();
}
