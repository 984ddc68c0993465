/** As much of the Weights & Biases service as its real client needs to create, resume and fill one run. */
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { onTestFinished } from "vitest";

/** While `status` is set, every request gets that status. */
export async function mockWandb() {
  const mock = { url: "", status: 0, history: [], config: undefined };
  const project = { name: "grpo-ma", entity: { name: "me" } };
  function answer({ query, variables }) {
    if (query.includes("upsertBucket")) {
      mock.config = variables.config ?? mock.config ?? "{}";
      return { upsertBucket: { bucket: { id: "1", name: variables.name, project, historyLineCount: 0 } } };
    }
    if (query.includes("RunResumeStatus")) {
      const bucket = mock.config && {
        id: "1",
        name: variables.name,
        config: "{}",
        summaryMetrics: "{}",
        historyLineCount: mock.history.length,
        historyTail: JSON.stringify(mock.history.slice(-1).map((row) => JSON.stringify(row))),
        eventsLineCount: 0,
        eventsTail: "[]",
        logLineCount: 0,
        wandbConfig: '{"t": 1}',
      };
      return { model: { ...project, bucket: bucket ?? null } };
    }
    if (query.includes("createRunFiles")) return { createRunFiles: { runID: "1", uploadHeaders: [], files: [] } };
    return { viewer: { id: "1", entity: "me", username: "me", flags: "{}", teams: { edges: [] } }, serverInfo: {} };
  }
  const server = createServer(async (request, response) => {
    const bytes = await buffer(request);
    if (mock.status) return response.writeHead(mock.status).end("{}");
    response.setHeader("content-type", "application/json");
    if (!/(graphql|file_stream)$/.test(request.url)) return response.end("{}");
    const body = JSON.parse(String(request.headers["content-encoding"] === "gzip" ? gunzipSync(bytes) : bytes));
    const { offset = 0, content = [] } = body.files?.["wandb-history.jsonl"] ?? {};
    for (const [i, line] of content.entries()) mock.history[offset + i] = JSON.parse(line);
    response.end(JSON.stringify(body.query ? { data: answer(body) } : {}));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  mock.url = `http://127.0.0.1:${server.address().port}`;
  return mock;
}
