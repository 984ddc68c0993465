import type { Engine } from "../../engine/runtime/engine.js";
import { Owner, scope } from "../../engine/tensor/scope.js";
import { op, ops, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import { type CacheSize, type Copy, PageTable } from "./pages.js";

/**
 * A state that a layer passes from a node of the tree to its children, such as keys or a recurrent state. A training
 * pass has the whole tree, so the layer passes it on by itself. A sampler keeps it in its cache, which pages it and
 * copies it at a fork.
 */
export interface CacheState {
  /**
   * Whether there is one for each token, as with keys and values, or one for each branch, as with a recurrent state.
   */
  per: "token" | "branch";
  shape: readonly number[];
  /** The default is the engine's dtype. */
  dtype?: "float32";
}

/** Flash attention requires a page size that is a multiple of this. */
const FLASH_PAGE = 256;
/**
 * The page size without flash attention. It is short enough for a fork's copy to be cheap, and long enough for the
 * kernels to see few ranges.
 */
const PAGE = 64;

/**
 * Flash attention with no page table reads one contiguous range for each sequence, so there a page must hold the
 * longest sequence.
 */
export function pageSizeFor({ flash }: Engine, longestPath: number): number {
  return flash === "stretches" ? FLASH_PAGE * Math.ceil(longestPath / FLASH_PAGE) : flash ? FLASH_PAGE : PAGE;
}

/**
 * The most pages that are in use at once. A tree is promised a page for each of its nodes, but where a page holds a whole
 * sequence, each sequence has only one.
 */
export function pagesInUse({ flash }: Engine, { pages, sequences }: Omit<CacheSize, "pageSize">): number {
  return flash === "stretches" ? Math.min(pages, sequences) : pages;
}

/** The sampler's KV cache and recurrent states. Its tensors never move, so that a recorded graph can use them. */
export class Cache implements Disposable {
  readonly pageSize: number;
  private readonly owner = new Owner();
  /**
   * Cache states of one shape and type share a tensor, [cache states, rows, …], so that a fork is one copy for all
   * layers.
   */
  private readonly stacks: { per: CacheState["per"]; tensor: Tensor }[] = [];
  private readonly pools = new Map<CacheState, { rows: Tensor; pages?: Tensor; pair?: Tensor }>();

  /** `longestPath` bounds the tokens of a sequence. */
  constructor(
    engine: Engine,
    cacheStates: readonly CacheState[],
    { size }: PageTable,
    readonly longestPath: number,
  ) {
    const { poolRows } = new PageTable({ ...size, pages: pagesInUse(engine, size) });
    this.pageSize = size.pageSize;
    const kindOf = ({ per, shape, dtype }: CacheState): string => `${per} ${shape} ${dtype}`;
    this.owner.keep(() =>
      [...new Set(cacheStates.map(kindOf))].map((kind) => {
        const ofKind = cacheStates.filter((cacheState) => kindOf(cacheState) === kind);
        const { per, shape, dtype = engine.dtype } = must(ofKind[0]);
        const stackShape = [ofKind.length, poolRows[per], ...shape];
        // A CPU's pages take no memory until they are written, and only flash attention reads past a sequence's end.
        const isLazy = per === "token" && !engine.flash;
        const tensor = isLazy
          ? op("empty.memory_format", stackShape, dtype, null, engine.device)
          : zeros(stackShape, dtype, engine.device);
        this.stacks.push({ per, tensor });
        const pools = ofKind.map((cacheState, i) => {
          const rows = tensor.narrow(0, i, 1).reshape(-1, ...shape);
          const pages = per === "token" ? rows.reshape(-1, size.pageSize, ...shape) : undefined;
          const pair = pages && i + 1 < ofKind.length ? tensor.narrow(0, i, 2).permute(1, 0, 2, 3) : undefined;
          const pool = { rows, pages, pair };
          this.pools.set(cacheState, pool);
          return pool;
        });
        return [tensor, pools];
      }),
    );
  }

  /** A cache state's storage: [slots, …shape] if it is kept for each token, and [states, …shape] if for each branch. */
  pool(cacheState: CacheState): Tensor {
    return must(this.pools.get(cacheState)).rows;
  }

  /** A per-token cache state's storage, viewed as [pages, page size, …shape]. */
  pages(cacheState: CacheState): Tensor {
    return must(this.pools.get(cacheState)?.pages);
  }

  /** The storage of a layer's keys together with that of its values, which come next: [slots, 2, heads, head dimension]. */
  keysAndValues(keys: CacheState): Tensor {
    return must(this.pools.get(keys)?.pair);
  }

  copy(copies: readonly Copy[]): void {
    for (const { per, from, to, count } of copies) {
      for (const { tensor } of this.stacks.filter((stack) => stack.per === per)) {
        scope(() => void op("copy_", tensor.narrow(1, to, count), tensor.narrow(1, from, count)));
      }
    }
  }

  clear(): void {
    ops(
      "_foreach_zero_",
      this.stacks.map(({ tensor }) => tensor),
    );
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
