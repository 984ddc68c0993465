/** The processes of one run, and what they do together. Every rank must make the same calls in the same order. */
import { deserialize, serialize } from "node:v8";
import pLimit from "p-limit";
import { UserError } from "../../util/errors.js";
import type { Notify } from "../../util/events.js";
import type { Engine } from "../runtime/engine.js";
import { type RankEnvironment, rankEnvironment, storeAddress } from "../runtime/rank-environment.js";
import { noGrad, Owner } from "../tensor/scope.js";
import { concat, op, ops, type Tensor } from "../tensor/tensor.js";
import { type Collectives, finished, firstLine, loadCollectives, type Poll } from "./collectives.js";
import { Heartbeat, meet, ownAddress } from "./presence.js";

export interface Ranks extends Disposable {
  readonly rank: number;
  readonly size: number;
  /** Aborts, with a UserError, once another rank has been silent for too long. Long work between collectives checks it. */
  readonly signal: AbortSignal;
  /** Returns every rank's value in rank order, as structured clones. */
  gather<T>(value: T): Promise<T[]>;
  /** Replaces each tensor by its sum over the ranks, with the same bits on all. An Owner must hold them meanwhile. */
  sum(tensors: readonly Tensor[]): Promise<void>;
}

export interface RankLimits {
  /** How long a rank may be silent. It beats whenever its event loop turns, so this must exceed the longest scope. */
  timeoutSeconds: number;
  /** How long to wait for the last rank to start. */
  joinSeconds?: number;
}

export const ALONE: Ranks = {
  rank: 0,
  size: 1,
  signal: new AbortController().signal,
  gather: async (value) => [value],
  sum: async () => {},
  [Symbol.dispose]() {},
};

/** Gradients are summed in buckets of 32 MB of fp32: large enough to hide the latency, small enough that the copy costs little memory. */
const BUCKET = 2 ** 23;

function bucketsOf(tensors: readonly Tensor[]): Tensor[][] {
  const buckets: { members: Tensor[]; kind: string; count: number }[] = [];
  for (const tensor of tensors.filter(({ count }) => count > 0)) {
    const kind = `${tensor.dtype} ${tensor.device}`;
    const last = buckets.at(-1);
    if (last?.kind === kind && last.count + tensor.count <= BUCKET) {
      last.members.push(tensor);
      last.count += tensor.count;
    } else buckets.push({ members: [tensor], kind, count: tensor.count });
  }
  return buckets.map(({ members }) => members);
}

class Group implements Ranks {
  readonly rank: number;
  readonly size: number;
  readonly signal: AbortSignal;
  private readonly inTurn = pLimit(1);
  private unfinished = 0;

  constructor(
    private readonly native: Collectives,
    place: RankEnvironment,
    private readonly heartbeat: Heartbeat,
  ) {
    this.rank = place.rank;
    this.size = place.size;
    this.signal = heartbeat.signal;
  }

  async wait<T>(poll: Poll<T>, failure = "another rank has ended or cannot be reached"): Promise<T> {
    this.unfinished++;
    const result = await finished(poll, this.signal).catch((error: unknown) => {
      throw this.heartbeat.verdict ?? new UserError(`Rank ${this.rank} stops, since ${failure} (${firstLine(error)}).`);
    });
    this.unfinished--;
    return result;
  }

  /** Gloo aborts the process when sizes differ, so each call first says what it is and how many bytes follow. */
  private async exchange(call: "gather" | "sum", bytes: Buffer): Promise<Buffer[]> {
    const heads = await this.wait(this.native.gather(serializeHead(call, bytes.length)));
    if (heads.some((head) => head[0] !== call.charCodeAt(0)))
      throw new Error("The ranks are at different collectives.");
    const lengths = heads.map((head) => head.readUIntLE(1, 6));
    const parts = await this.wait(this.native.gather(Buffer.concat([bytes], Math.max(...lengths))));
    return parts.map((part, rank) => part.subarray(0, lengths[rank]));
  }

  async gather<T>(value: T): Promise<T[]> {
    const parts = await this.inTurn((bytes) => this.exchange("gather", bytes), serialize(value));
    return parts.map((part) => deserialize(part) as T);
  }

  sum(tensors: readonly Tensor[]): Promise<void> {
    return this.inTurn(async () => {
      // Comparing the shapes also holds NCCL back until all ranks have arrived, since NCCL waits by spinning.
      const layout = Buffer.from(JSON.stringify(tensors.map(({ dtype, shape }) => [dtype, shape])));
      const other = (await this.exchange("sum", layout)).findIndex((theirs) => !theirs.equals(layout));
      if (other >= 0) {
        throw new UserError(
          `Ranks ${this.rank} and ${other} hold tensors of different shapes. All need the same settings.`,
        );
      }
      for (const bucket of bucketsOf(tensors)) await this.sumBucket(bucket);
    });
  }

  private async sumBucket(bucket: Tensor[]): Promise<void> {
    using owner = new Owner();
    const flat = owner.keep(() => concat(bucket.map((tensor) => tensor.detach().reshape(-1))));
    ops("grpo_ma_ranks::start_sum", flat);
    await this.wait(this.native.pollSum);
    let start = 0;
    for (const tensor of bucket) {
      noGrad(() => void op("copy_", tensor, flat.narrow(0, start, tensor.count).reshape(...tensor.shape)));
      start += tensor.count;
    }
  }

  [Symbol.dispose](): void {
    this.heartbeat[Symbol.dispose]();
    this.native.leave(this.unfinished === 0);
  }
}

function serializeHead(call: string, length: number): Buffer {
  const head = Buffer.alloc(7, call);
  head.writeUIntLE(length, 1, 6);
  return head;
}

/** Builds the collectives on first use and waits for the other ranks. A process can be in one group at a time. */
export async function joinRanks(engine: Engine, limits: RankLimits, notify: Notify): Promise<Ranks> {
  const place = rankEnvironment();
  if (!place) return ALONE;
  const native = await loadCollectives(engine, notify);
  const store = storeAddress();
  const name = await meet(native, place, store, limits.joinSeconds ?? 1800, notify);
  const address = await ownAddress(place, store);
  const group = new Group(native, place, new Heartbeat(native, place, name, limits.timeoutSeconds));
  try {
    const gloo = native.joinGloo(`grpo-ma/${name}/gloo`, place.rank, place.size, address);
    await group.wait(gloo, "Gloo cannot connect the ranks; GLOO_SOCKET_IFNAME chooses its network interface");
    const onCpu = await group.gather(engine.device === "cpu");
    if (onCpu.includes(true) && onCpu.includes(false)) {
      throw new UserError(`Rank ${onCpu.indexOf(true)} runs on the CPU and rank ${onCpu.indexOf(false)} on a GPU.`);
    }
    if (engine.device !== "cpu") {
      const nccl = native.joinNccl(`grpo-ma/${name}/nccl`, engine.device);
      await group.wait(nccl, "NCCL cannot connect the GPUs; each rank needs its own, and NCCL_DEBUG=INFO tells more");
    }
    return group;
  } catch (error) {
    group[Symbol.dispose]();
    throw error;
  }
}
