type Row = { text: string; name: string; age: string; city: string };
type Sample = { row: Row; answer: string };

const KEYS = ["name", "age", "city"] as const;

function parse(text: string): Record<string, unknown> {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

export default {
  // The response has no tags, so all of it is the answer.
  sections: [],
  prompt: (row: Row) => `${row.text}\n\nReply with only a JSON object with the keys "name", "age" and "city".`,
  rewards: {
    // Evaluation reports the reward that has this name.
    accuracy: ({ row, answer }: Sample) => KEYS.every((key) => String(parse(answer)[key]) === row[key]),
    // These two give partial credit, so that a near miss beats a wild one.
    json: ({ answer }: Sample) => Object.keys(parse(answer)).sort().join() === [...KEYS].sort().join(),
    keys: ({ answer }: Sample) => KEYS.filter((key) => answer.includes(`"${key}":`)).length / KEYS.length,
  },
};
