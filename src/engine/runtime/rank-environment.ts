/** Where this process stands among the ranks, from torchrun's variables. */
import { UserError } from "../../util/errors.js";

export interface RankEnvironment {
  rank: number;
  size: number;
  /** This process's rank among those of its machine, and their number. */
  localRank: number;
  localSize: number;
}

export interface StoreAddress {
  host: string;
  port: number;
  /** Whether torchrun's agent hosts the store. Otherwise rank 0 does. */
  isAgents: boolean;
  /** A socket that our launcher has bound for rank 0. */
  socket: number | undefined;
}

const MAX_RANKS = 65_536;
export const STORE_SOCKET = "GRPO_MA_STORE_FD";

function variable(name: string): string {
  const text = process.env[name]?.trim();
  if (text) return text;
  throw new UserError(`WORLD_SIZE asks for several ranks, but ${name} is not set. torchrun and --nproc set it.`);
}

function whole(name: string, low: number, high: number, fallback?: number): number {
  if (fallback !== undefined && !process.env[name]) return fallback;
  const text = variable(name);
  if (/^\d+$/.test(text) && Number(text) >= low && Number(text) <= high) return Number(text);
  throw new UserError(`${name} must be a whole number from ${low} to ${high}, but it is "${text}".`);
}

export function storeAddress(): StoreAddress {
  return {
    host: variable("MASTER_ADDR").replace(/^\[(.*)\]$/, "$1"),
    port: whole("MASTER_PORT", 1, 65_535),
    isAgents: process.env.TORCHELASTIC_USE_AGENT_STORE === "True",
    socket: process.env[STORE_SOCKET] ? whole(STORE_SOCKET, 3, 1023) : undefined,
  };
}

/** Returns undefined for a process that runs alone. */
export function rankEnvironment(): RankEnvironment | undefined {
  const size = whole("WORLD_SIZE", 1, MAX_RANKS, 1);
  if (size === 1) return undefined;
  const rank = whole("RANK", 0, size - 1);
  const localSize = whole("LOCAL_WORLD_SIZE", 1, size, 0);
  const localRank = whole("LOCAL_RANK", 0, (localSize || size) - 1, 0);
  storeAddress();
  return { rank, size, localRank, localSize: localSize || 1 };
}
