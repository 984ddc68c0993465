/** Starts the ranks of one machine, as torchrun would, with every socket on loopback. */
import { type ChildProcess, type StdioOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { constants } from "node:os";
import { must, UserError } from "../../util/errors.js";
import { rankEnvironment, STORE_SOCKET } from "../runtime/rank-environment.js";

/** After one rank fails, the others get this long to report it, and as long again after SIGTERM. */
const GRACE_MS = 5000;
/** After a signal, a rank that has exited may leave others that are still saving. */
const SAVING_MS = 60_000;

// The subshell reads a pipe from the launcher, which closes when the rank or the launcher ends, however it ends. It then
// kills the rank's process group, which works even on a rank that is suspended or stuck.
const GUARDED = '(trap "" INT TERM; read _ <&3; kill -KILL 0) 4<&- >/dev/null 2>&1 & exec "$@" 3<&-';

async function startRanks(count: number, args: string[]): Promise<ChildProcess[]> {
  // Rank 0 inherits the socket, so no other process can take its port in between.
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  // spawn takes the descriptor of a listening socket, but not the server, and Node has no public way to get it.
  const socket = (server as unknown as { _handle: { fd: number } })._handle.fd;
  const { TORCHELASTIC_USE_AGENT_STORE: _, ...inherited } = process.env;
  const shared = {
    NCCL_SOCKET_IFNAME: "lo",
    ...inherited,
    GLOO_SOCKET_IFNAME: "",
    MASTER_ADDR: "127.0.0.1",
    MASTER_PORT: `${(server.address() as AddressInfo).port}`,
    WORLD_SIZE: `${count}`,
    LOCAL_WORLD_SIZE: `${count}`,
  };
  const command = ["-c", GUARDED, "sh", process.execPath, ...process.execArgv, must(process.argv[1]), ...args];
  try {
    return Array.from({ length: count }, (_, rank) => {
      const env = { ...shared, RANK: `${rank}`, LOCAL_RANK: `${rank}`, [STORE_SOCKET]: rank === 0 ? "4" : "" };
      const stdio: StdioOptions = ["ignore", "inherit", "inherit", "pipe", rank === 0 ? socket : "ignore"];
      // In a process group of its own, a rank gets a terminal's Ctrl-C once, from us, and not twice.
      return spawn("/bin/sh", command, { env, stdio, detached: true });
    });
  } finally {
    server.close();
  }
}

/** Runs `count` copies of this script with `args`. Returns 0, or the status of the first that failed. */
export async function launch(count: number, args: string[]): Promise<number> {
  if (rankEnvironment()) throw new UserError("--nproc starts ranks, but WORLD_SIZE says that this is one already.");
  const ranks = await startRanks(count, args);
  const timers: NodeJS.Timeout[] = [];
  let isSignalled = false;
  let status = 0;
  const signalAll = (signal: NodeJS.Signals): void => {
    for (const child of ranks) child.kill(signal);
  };
  const passOn = (signal: NodeJS.Signals): void => {
    isSignalled = true;
    signalAll(signal);
  };
  const watch = async (child: ChildProcess, rank: number): Promise<void> => {
    const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
    child.stdio[3]?.destroy();
    if (code === 0 || status !== 0) return;
    status = code ?? 128 + constants.signals[signal];
    if (code === null && !isSignalled) process.stderr.write(`Error: rank ${rank} was killed by ${signal}.\n`);
    if (!isSignalled) timers.push(setTimeout(signalAll, GRACE_MS, "SIGTERM"));
    timers.push(setTimeout(signalAll, isSignalled ? SAVING_MS : 2 * GRACE_MS, "SIGKILL"));
  };
  process.on("SIGINT", passOn).on("SIGTERM", passOn);
  try {
    await Promise.all(ranks.map(watch));
    return status;
  } finally {
    process.off("SIGINT", passOn).off("SIGTERM", passOn);
    for (const timer of timers) clearTimeout(timer);
    for (const child of ranks) child.stdio[3]?.destroy();
  }
}
