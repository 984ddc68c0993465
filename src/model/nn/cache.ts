import type { Engine } from "../../engine/runtime/engine.js";
import { Owner, scope } from "../../engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../../engine/tensor/tensor.js";
import { must } from "../../util/errors.js";
import type { Copy, PageTable } from "./pages.js";

/**
 * What a layer hands from a node of the tree to the node's children. In a training pass the whole tree is at hand, and
 * the layer passes this on by itself. A sampler keeps it in its cache, which pages it and copies it at a fork.
 */
export interface CacheState {
  /** For each token, as keys and values are, or once for each branch, as a recurrent state is. */
  per: "token" | "branch";
  shape: readonly number[];
  /** Default: that of the arithmetic. */
  dtype?: "float32";
}

/** Flash attention's pages are a multiple of this. */
const FLASH_PAGE = 256;
/** Short enough for a fork's copy to cost little, and long enough for the kernels to see few ranges. */
const PAGE = 64;

/** Flash attention with no page table reads one stretch for each sequence, so there a page must hold the longest. */
export function pageSizeFor({ flash }: Engine, longestPath: number): number {
  return flash === "stretches" ? FLASH_PAGE * Math.ceil(longestPath / FLASH_PAGE) : flash ? FLASH_PAGE : PAGE;
}

/** The tensors in which a sampler keeps what blocks hand on. They never move, so that a recorded graph can use them. */
export class Cache implements Disposable {
  readonly pageSize: number;
  private readonly owner = new Owner();
  /** Handoffs of one kind lie in one tensor, [cache states, rows, …], so that a fork is one copy for all layers. */
  private readonly stacks: { per: CacheState["per"]; tensor: Tensor }[] = [];
  private readonly pools = new Map<CacheState, { rows: Tensor; pages?: Tensor }>();

  /** `longestPath` bounds the tokens of a sequence. */
  constructor(
    engine: Engine,
    cacheStates: readonly CacheState[],
    { size, poolRows }: PageTable,
    readonly longestPath: number,
  ) {
    this.pageSize = size.pageSize;
    const kindOf = ({ per, shape, dtype }: CacheState): string => `${per} ${shape} ${dtype}`;
    this.owner.keep(() =>
      [...new Set(cacheStates.map(kindOf))].map((kind) => {
        const alike = cacheStates.filter((cacheState) => kindOf(cacheState) === kind);
        const { per, shape, dtype = engine.dtype } = must(alike[0]);
        const whole = [alike.length, poolRows[per], ...shape];
        // A CPU's pages take no memory until they are written, and only flash attention reads past a sequence's end.
        const isLazy = per === "token" && !engine.flash;
        const tensor = isLazy
          ? op("empty.memory_format", whole, dtype, null, engine.device)
          : zeros(whole, dtype, engine.device);
        this.stacks.push({ per, tensor });
        const pools = alike.map((cacheState, i) => {
          const rows = tensor.narrow(0, i, 1).reshape(-1, ...shape);
          const pool = { rows, pages: per === "token" ? rows.reshape(-1, size.pageSize, ...shape) : undefined };
          this.pools.set(cacheState, pool);
          return pool;
        });
        return [tensor, pools];
      }),
    );
  }

  /** [slots, …shape], or [states, …shape] for what is kept once for each branch. */
  pool(cacheState: CacheState): Tensor {
    return must(this.pools.get(cacheState)).rows;
  }

  /** The same as [pages, page size, …shape]. */
  pages(cacheState: CacheState): Tensor {
    return must(this.pools.get(cacheState)?.pages);
  }

  copy(copies: readonly Copy[]): void {
    for (const { per, from, to, count } of copies) {
      for (const { tensor } of this.stacks.filter((stack) => stack.per === per)) {
        scope(() => void op("copy_", tensor.narrow(1, to, count), tensor.narrow(1, from, count)));
      }
    }
  }

  [Symbol.dispose](): void {
    this.owner[Symbol.dispose]();
  }
}
