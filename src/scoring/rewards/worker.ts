/** The thread in which a task module's rewards run, so that a busy loop can be stopped. */
import { parentPort, workerData } from "node:worker_threads";
import { withAliases } from "../../data/row.js";
import { messageOf } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { importTask } from "../module.js";
import type { Sample } from "../task.js";
import { callTask } from "./call.js";
import { type MissingRead, watchReads } from "./missing-fields.js";

/** One call of a reward. */
export interface Request {
  id: number;
  name: string;
  isBatch: boolean;
  /** Each sample has its row as it was read, since what a schema makes of a row may not survive a copy. */
  samples: Sample<JsonObject>[];
}

export type Reply =
  | { ready: true }
  | { printed: Uint8Array }
  | ({ id: number } & ({ started: true } | { missing: MissingRead } | { value: unknown } | { error: string }));

/** `running` holds the id of the call that has the thread, or 0. */
const { path, running } = workerData as { path: string; running: Int32Array };
const reply = (message: Reply): void => parentPort?.postMessage(message);

// A worker's own streams hold text back until the main thread asks for more, and lose it when the worker is stopped.
// So printed text is sent as a reply, and arrives before the value of the call that printed it.
for (const stream of [process.stdout, process.stderr]) {
  stream._writev = (chunks, done): void => {
    for (const { chunk, encoding } of chunks) reply({ printed: new Uint8Array(Buffer.from(chunk, encoding)) });
    done();
  };
}

const task = await importTask(path);

parentPort?.on("message", async ({ id, name, isBatch, samples }: Request) => {
  reply({ id, started: true });
  try {
    Atomics.store(running, 0, id);
    for (const sample of samples) sample.row = task.schema?.parse(withAliases(sample.row)) ?? withAliases(sample.row);
    using _ = watchReads(samples, (missing) => reply({ id, missing }));
    const pending = callTask(task, name, isBatch, samples);
    Atomics.store(running, 0, 0);
    reply({ id, value: await pending });
  } catch (error) {
    Atomics.compareExchange(running, 0, id, 0);
    reply({ id, error: messageOf(error) });
  }
});
reply({ ready: true });
