/** The ranks' rendezvous: they meet in c10d's store, and then watch each other's heartbeats in it. */
import { createHash, randomUUID } from "node:crypto";
import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { networkInterfaces } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { blameAsync, UserError } from "../../util/errors.js";
import { type Notify, note } from "../../util/events.js";
import type { RankEnvironment, StoreAddress } from "../runtime/rank-environment.js";
import { type Collectives, finished, firstLine, type Poll } from "./collectives.js";

const everyRank = (size: number): number[] => Array.from({ length: size }, (_, rank) => rank);
const named = (ranks: number[]): string => `${ranks.length > 1 ? "ranks" : "rank"} ${ranks.join(", ")}`;

/** Posts this rank's value under a topic, and reads every rank's. */
function post(native: Collectives, { rank, size }: RankEnvironment, topic: string, value: string): Poll<string[]> {
  const key = (of: number): string => `grpo-ma/${topic}/${of}`;
  return native.exchange(key(rank), value, everyRank(size).map(key));
}

const isLoopback = (host: string): boolean => /^(localhost$|127\.[\d.]+$|::1$)/i.test(host);

/** Ranks that meet on loopback share one machine, so the store listens only there. Returns undefined for other hosts. */
function loopbackAddress(host: string): string | undefined {
  if (!isLoopback(host)) return undefined;
  return host.toLowerCase() === "localhost" ? "127.0.0.1" : host;
}

/**
 * Returns the address that Gloo listens on: the one from which this machine reaches the store. Gloo's own choice, the address
 * of the host name, is often loopback. Returns undefined where GLOO_SOCKET_IFNAME chooses.
 */
export async function ownAddress(place: RankEnvironment, { host, port }: StoreAddress): Promise<string | undefined> {
  if (process.env.GLOO_SOCKET_IFNAME) return undefined;
  if (place.localSize === place.size || isLoopback(host)) return "127.0.0.1";
  const { address, family } = await blameAsync(`Cannot find MASTER_ADDR ${host}`, () => lookup(host));
  if (isLoopback(address)) {
    // Debian gives a machine's own name a loopback address.
    const outer = Object.values(networkInterfaces()).flat();
    return outer.find((entry) => entry?.family === `IPv${family}` && !entry.internal)?.address ?? address;
  }
  // Connecting a datagram socket picks a route and sends nothing.
  const socket = createSocket(family === 6 ? "udp6" : "udp4");
  try {
    socket.connect(port, address);
    await blameAsync(`Cannot reach MASTER_ADDR ${host}`, () => once(socket, "connect"));
    return socket.address().address;
  } finally {
    socket.close();
  }
}

let isStoreOpen = false;

/**
 * Waits for all ranks, and returns a name that is theirs alone. torchrun keeps its store over restarts, and its count
 * of them differs between machines, so the name is a hash of a fresh token from each rank. All have arrived when all
 * post the same hash.
 */
export async function meet(
  native: Collectives,
  place: RankEnvironment,
  store: StoreAddress,
  seconds: number,
  notify: Notify,
): Promise<string> {
  const where = `${store.host}:${store.port}`;
  const signal = AbortSignal.timeout(seconds * 1000);
  let awaited = `the store at ${where}`;
  const reminder = setTimeout(() => notify(note(`Waiting for ${awaited}.`)), 15_000);
  try {
    const isHost = place.rank === 0 && !store.isAgents;
    const listener = store.socket ?? (isHost ? loopbackAddress(store.host) : undefined);
    if (!isStoreOpen)
      await finished(native.openStore(store.host, store.port, isHost, seconds * 1000, listener), signal);
    isStoreOpen = true;
    const token = `${place.size} ${randomUUID()}`;
    for (;;) {
      const tokens = await finished(post(native, place, "token", token), signal);
      const name = createHash("sha256").update(tokens.join()).digest("hex").slice(0, 16);
      const names = await finished(post(native, place, "name", name), signal);
      const absent = everyRank(place.size).filter((rank) => names[rank] !== name);
      if (absent.length === 0) return name;
      awaited = named(absent);
      await sleep(100);
    }
  } catch (error) {
    const why = signal.aborted ? `Waited ${seconds} s for ${awaited}` : `The ranks cannot meet: ${firstLine(error)}`;
    throw new UserError(`${why}. All need the same WORLD_SIZE, MASTER_ADDR and MASTER_PORT (here ${where}).`);
  } finally {
    clearTimeout(reminder);
  }
}

/**
 * The time since a rank's heartbeat last changed. It also counts how often it was checked, so that a job which was
 * suspended as a whole does not blame its ranks on waking.
 */
class Silence {
  private readonly since = performance.now();
  private checks = 0;

  constructor(readonly beat = "") {}

  hasLasted(seconds: number, until: number): boolean {
    return ++this.checks > 3 && until - this.since >= seconds * 1000;
  }
}

/**
 * Beats come from the main thread, so they stop for a rank that is dead, suspended, cut off or stuck in a loop, and go
 * on for one that is only slow. `signal` aborts once a rank has been silent for `seconds`.
 */
export class Heartbeat implements Disposable {
  private readonly controller = new AbortController();
  readonly signal: AbortSignal = this.controller.signal;
  /** The error that names the silent rank. The signal aborts a little later, so that the other ranks notice it too. */
  verdict?: UserError;
  private readonly periodMs: number;
  private readonly timer: NodeJS.Timeout;
  private readonly silences: Silence[];
  private beats = 0;
  private request?: { poll: Poll<string[]>; sent: number; silence: Silence };

  constructor(
    private readonly native: Collectives,
    private readonly place: RankEnvironment,
    private readonly name: string,
    private readonly seconds: number,
  ) {
    this.periodMs = Math.min(1000, seconds * 100);
    this.silences = everyRank(place.size).map(() => new Silence());
    this.timer = setInterval(() => this.tick(), this.periodMs).unref();
  }

  private tick(): void {
    if (this.request) {
      const { poll, sent, silence } = this.request;
      const beats = answerOf(poll);
      if (beats) this.hear(beats, sent);
      else {
        if (silence.hasLasted(this.seconds, performance.now())) this.accuse("rank 0, whose machine hosts the store,");
        return;
      }
    }
    const poll = post(this.native, this.place, `${this.name}/beat`, String(++this.beats));
    this.request = { poll, sent: performance.now(), silence: new Silence() };
  }

  /** Silence is measured up to the time `sent`, since the beats may be that old if this rank has been busy. */
  private hear(beats: string[], sent: number): void {
    const silent = everyRank(this.place.size).filter((rank) => {
      if (beats[rank] !== this.silences[rank]?.beat) this.silences[rank] = new Silence(beats[rank]);
      return this.silences[rank]?.hasLasted(this.seconds, sent);
    });
    if (silent.length > 0) this.accuse(named(silent));
  }

  private accuse(who: string): void {
    if (this.verdict) return;
    this.verdict = new UserError(
      `Rank ${this.place.rank} stops, since ${who} gave no sign of life for ${this.seconds} s: dead, cut off or hanging.`,
    );
    setTimeout(() => this.controller.abort(this.verdict), 2 * this.periodMs).unref();
  }

  [Symbol.dispose](): void {
    clearInterval(this.timer);
  }
}

/** A store that has gone counts as silent, since rank 0 may just have finished first. */
function answerOf(poll: Poll<string[]>): string[] | undefined {
  try {
    return poll();
  } catch {
    return undefined;
  }
}
