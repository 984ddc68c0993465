/** The scheduler and its pages, with no model: a slot holds the text that was read up to it. */
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { keyIndices } from "../../src/model/nn/layout.js";
import { PageTable } from "../../src/model/nn/pages.js";
import { demandOfTree } from "../../src/rollout/demand.js";
import { Scheduler } from "../../src/rollout/scheduler.js";
import { range, sum } from "../../src/util/numbers.js";
import { keyedInteger } from "../../src/util/random.js";

const chat = {
  tokenizer: { encode: (text) => [...text].map(() => 7), decode: () => "" },
  stopIds: [0],
  bannedIds: [],
};

/** A draw follows from the branch's key and from all that its sequence has in the cache. */
async function run(requests, size, prefillTokens, choices, { beforePass, leastPasses = 0 } = {}) {
  const table = new PageTable(size);
  const scheduler = new Scheduler(requests, chat, table, prefillTokens);
  const [slots, trees, passes] = [[], [], []];
  while (scheduler.ready || passes.length < leastPasses) {
    await scheduler.ready;
    beforePass?.(scheduler, passes.length);
    const batch = scheduler.next() ?? { slots: [], layout: { spans: [] }, drawing: [] };
    for (const { per, from, to, count } of table.takeCopies()) {
      if (per === "token") for (let i = 0; i < count; i++) slots[to + i] = slots[from + i];
    }
    for (const [i, slot] of batch.slots.entries())
      slots[slot] = `${batch.layout.tokens[i]}@${batch.layout.positions[i]}`;
    const read = batch.layout.spans.flatMap(({ count, keys }) =>
      Array(count).fill(keyIndices(keys).map((slot) => slots[slot])),
    );
    const draws = batch.drawing.map((branches, i) =>
      branches.map(({ key }) => ({
        token: keyedInteger([...key, ...read[batch.rows[i]]]) % choices,
        logprob: 0,
        entropy: 0,
      })),
    );
    for (const { index, tree } of scheduler.advance(draws)) trees[index] = tree;
    passes.push({ tokens: batch.slots.length, decoding: batch.decoding, whole: trees.filter(Boolean).length });
  }
  expect(table.free).toBe(size.pages);
  return { trees, passes };
}

/** Each sibling gets a reply of its own length after a wait of its own, or none. */
const episodeOf = (path) => ({
  started: "",
  fork: (count) => Array.from({ length: count }, (_, i) => episodeOf([...path, i])),
  async exchange(response, _, limit) {
    const chance = keyedInteger([...path, ...response]);
    for (let wait = 0; wait < chance % 40; wait++) await null;
    if (!limit || chance % 7 === 0) return { messages: [], completion: "" };
    return { messages: [], tokens: Array(chance % 2 === 0 ? limit : 3).fill(5), next: episodeOf(path) };
  },
});

const upTo = (max) => fc.integer({ min: 1, max });

it("gives each tree as if it were alone, whenever it arrives, in any cache that holds one, and takes every page back", async () => {
  const prompt = fc.array(fc.tuple(upTo(2), upTo(20)), { minLength: 1, maxLength: 3 });
  const stage = fc.record({
    branches: upTo(3),
    limit: upTo(12),
    opening: fc.constantFrom("", "<a>"),
    end: fc.constant("</abcdef>"),
    closes: fc.boolean(),
    reply: fc.constantFrom(undefined, 20),
  });
  const cases = [fc.array(prompt, { minLength: 1, maxLength: 8 }), fc.array(stage, { minLength: 1, maxLength: 3 })];
  const property = async (prompts, [first, ...later], pageSize, share, prefillTokens, choices) => {
    // As in real responses, no tag is written at the end of a turn.
    const stages = [{ ...first, reply: undefined }, ...later].map((one, i) => ({
      ...one,
      closes: one.closes && !later[i]?.reply,
    }));
    const startEpisode = later.some(({ reply }) => reply) ? () => episodeOf([]) : undefined;
    const tokensOf = (runs) => runs.flatMap(([token, count]) => Array(count).fill(token));
    const requests = prompts.map((runs, i) => ({
      tokens: tokensOf(runs),
      started: "",
      stages,
      key: [i],
      startEpisode,
    }));
    const demands = requests.map((request) => demandOfTree(request, pageSize));
    const most = (part) => Math.floor(Math.max(...demands.map((demand) => demand[part])) * (1 + share / 4));
    const alone = [];
    for (const request of requests) {
      alone.push(...(await run([request], { pageSize: 999, pages: 999, sequences: 99 }, 999, choices)).trees);
    }
    const size = { pageSize, pages: most("pages"), sequences: most("rows") * (1 + 3 * (share % 2)) };
    expect((await run(requests, size, prefillTokens, choices)).trees).toEqual(alone);

    // The same requests arrive one at each pass and share what is cached, and one of them is aborted soon after.
    const [aborted, delay] = [share % requests.length, prefillTokens % 6];
    const beforePass = (scheduler, pass) => {
      scheduler.reusesPrefixes = true;
      if (pass === aborted + delay) scheduler.abort((request) => request === requests[aborted]);
      scheduler.add(requests.slice(pass + 1, pass + 2));
    };
    const arriving = await run(requests.slice(0, 1), size, prefillTokens, choices, { beforePass, leastPasses: 8 });
    for (const [i, tree] of alone.entries()) {
      if (i !== aborted || arriving.trees[i]) expect(arriving.trees[i]).toEqual(tree);
    }
  };
  await fc.assert(fc.asyncProperty(...cases, upTo(9), fc.nat(8), upTo(40), fc.constantFrom(3, 40), property), {
    seed: 1,
    numRuns: 80,
  });
});

const single = (tokens, i, limit) => ({ tokens, started: "", stages: [{ branches: 1, limit }], key: [i] });

it("gives a finished branch's place to a waiting prompt, while a long one goes on", async () => {
  const requests = [50, 3, 3, 3].map((limit, i) => single([i + 1], i, limit));
  const { passes } = await run(requests, { pageSize: 4, pages: 99, sequences: 2 }, 99, 2 ** 40);
  expect(passes.filter(({ decoding }) => decoding)).toHaveLength(49);
  expect(passes.findIndex(({ whole }) => whole === 3)).toBeLessThan(10);
});

describe("trees of four thoughts with four answers each", () => {
  const stages = [
    { branches: 4, limit: 32 },
    { branches: 4, limit: 12 },
  ];
  // The image's four tokens take only two positions.
  const views = [{ key: "image", start: 2, count: 4, columns: 2 }];
  const requests = range(4).map((i) => ({ tokens: Array(8).fill(i + 1), views, started: "", stages, key: [i] }));
  const inCacheOf = (pages) => run(requests, { pageSize: 4, pages, sequences: 64 }, 999, 2 ** 40);
  const prefilledIn = ({ passes }) => sum(passes.map(({ decoding, tokens }) => (decoding ? 0 : tokens)));

  it("are never pre-empted in a cache that holds them whole", async () => {
    expect(demandOfTree(requests[0], 4).pages).toBe(103);
    expect(prefilledIn(await inCacheOf(4 * 103))).toBe(4 * 8);
  });

  it("start on the 39 pages of their prompt and thoughts, and are the same after being pre-empted", async () => {
    const [roomy, tight] = [await inCacheOf(999), await inCacheOf(4 * 39)];
    expect(tight.trees).toEqual(roomy.trees);
    expect(tight.passes[10].tokens).toBe(16);
    // One tree at a time would take 176 passes. No thought is prefilled again more than once, with its prompt.
    expect(tight.passes.length).toBeLessThan(80);
    expect(prefilledIn(tight)).toSatisfy((tokens) => tokens > 4 * 8 && tokens < 16 * 40);
  });
});

it("reads an opening that prompts share once, and a long prompt in pieces", async () => {
  const requests = [1, 2, 3].map((last, i) => single([...Array(100).fill(9), last], i, 1));
  const { passes } = await run(requests, { pageSize: 16, pages: 99, sequences: 9 }, 40, 2 ** 40);
  expect(passes.map(({ tokens }) => tokens)).toEqual([40, 40, 20, 3]);
});

it("takes an image from the cache only whole, and only if it is the same image", async () => {
  const withImage = (key, i, length = 60) => ({
    ...single(Array(length).fill(9), i, 5),
    views: [{ key, start: 20, count: 30 }],
  });
  const prefilled = async (late) => {
    const beforePass = (scheduler, pass) => {
      scheduler.reusesPrefixes = true;
      if (pass === 1) scheduler.add([late]);
    };
    const size = { pageSize: 16, pages: 99, sequences: 9 };
    return (await run([withImage("a", 0)], size, 99, 2 ** 40, { beforePass })).passes[1].tokens;
  };
  expect(await prefilled(withImage("a", 1))).toBe(1);
  expect(await prefilled(withImage("b", 1))).toBe(40);
  expect(await prefilled(withImage("a", 1, 50))).toBe(30);
});
