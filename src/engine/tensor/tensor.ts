/** Typed tensors. Axes in comments: T tokens, D hidden size, H heads, V vocabulary. */
import { must } from "../../util/errors.js";
import { bridge, type DType } from "./bridge.js";
import { free, type Owned, register, scope } from "./scope.js";

type Argument = Tensor | number | boolean | string | null | undefined | readonly number[] | readonly Tensor[];
type Operand = Tensor | number;

const operators = new Map<string, number>();

function invoke(name: string, args: Argument[]): number | number[] {
  let operator = operators.get(name);
  if (operator === undefined) {
    operator = bridge().findOperator(name);
    if (operator < 0)
      throw new Error(`There is no operator ${name} in libtorch, or in src/engine/tensor/operators.ts.`);
    operators.set(name, operator);
  }
  return bridge().callOperator(operator, ...args);
}

/** Calls an operator as "name.overload", with arguments in its schema's order; `undefined` takes the default. */
export function op(name: string, ...args: Argument[]): Tensor {
  return new Tensor(invoke(name, args) as number);
}

/** Calls an operator that has no result or several, in the same way as `op`. */
export function ops(name: string, ...args: Argument[]): Tensor[] {
  return [invoke(name, args)].flat().map((handle) => new Tensor(handle));
}

export class Tensor implements Owned {
  home: Set<Owned> | undefined = undefined;
  private knownShape?: readonly number[];
  private knownDtype?: DType;

  constructor(readonly handle: number) {
    register(this);
  }

  get shape(): readonly number[] {
    this.knownShape ??= bridge().shape(this);
    return this.knownShape;
  }
  get dtype(): DType {
    this.knownDtype ??= bridge().dtype(this);
    return this.knownDtype;
  }
  get device(): string {
    return bridge().device(this);
  }
  get count(): number {
    return this.shape.reduce((product, size) => product * size, 1);
  }
  size(axis: number): number {
    return must(this.shape.at(axis));
  }
  /** Frees the tensor before its scope or owner would. */
  free(): void {
    free(this);
  }

  private binary(name: string, other: Operand): Tensor {
    return op(`${name}.${typeof other === "number" ? "Scalar" : "Tensor"}`, this, other);
  }
  add(other: Operand): Tensor {
    return this.binary("add", other);
  }
  sub(other: Operand): Tensor {
    return this.binary("sub", other);
  }
  mul(other: Operand): Tensor {
    return this.binary("mul", other);
  }
  div(other: Operand): Tensor {
    return this.binary("div", other);
  }
  ge(other: Operand): Tensor {
    return this.binary("ge", other);
  }
  exp(): Tensor {
    return op("exp", this);
  }
  clamp(low: number | null, high: number | null): Tensor {
    return op("clamp", this, low, high);
  }
  sum(axis?: number): Tensor {
    return axis === undefined ? op("sum", this) : op("sum.dim_IntList", this, [axis]);
  }
  /** Returns a copy that holds `value` where `mask` is true. */
  maskedFill(mask: Tensor, value: number): Tensor {
    return op("masked_fill.Scalar", this, mask, value);
  }

  reshape(...shape: number[]): Tensor {
    return op("reshape", this, shape);
  }
  permute(...axes: number[]): Tensor {
    return op("permute", this, axes);
  }
  narrow(axis: number, start: number, length: number): Tensor {
    return op("narrow", this, axis, start, length);
  }
  /** Returns the entries of the first axis at `indices`. */
  indexSelect(indices: Tensor): Tensor {
    return op("index_select", this, 0, indices);
  }
  /** Returns each row's entries at that row of `indices`. */
  gather(indices: Tensor): Tensor {
    return op("gather", this, -1, indices);
  }

  to(dtype: DType): Tensor {
    return dtype === this.dtype ? this : op("to.dtype", this, dtype);
  }
  /** Moves the tensor to a device and type. The result shares this one's memory unless either differs or `copy` is set. */
  on(device: string, dtype: DType = this.dtype, copy = false): Tensor {
    return op("to.device", this, device, dtype, false, copy);
  }
  detach(): Tensor {
    return op("detach", this);
  }

  get requiresGrad(): boolean {
    return bridge().requiresGrad(this);
  }
  /** Returns the same values as a new leaf of the graph, which collects a gradient. */
  leaf(): Tensor {
    const leaf = this.detach();
    bridge().trackGrad(leaf);
    return leaf;
  }
  /** Returns a leaf's gradient so far, which is zeros before any backward pass. */
  grad(): Tensor {
    return new Tensor(bridge().grad(this));
  }
  backward(gradient?: Tensor): void {
    bridge().backward([this], gradient ? [gradient] : []);
  }

  bytes(): Uint8Array {
    return new Uint8Array(bridge().toBytes(this));
  }
  numbers(): number[] {
    return scope(() => Array.from(new Float64Array(bridge().toBytes(this.detach().on("cpu", "float64")))));
  }
  item(): number {
    return must(this.numbers()[0]);
  }
}

export function fromBytes(bytes: ArrayBufferView, shape: readonly number[], dtype: DType): Tensor {
  return new Tensor(bridge().fromBytes(bytes, shape, dtype));
}

export function tensor(values: readonly number[], dtype: DType, device: string): Tensor {
  return scope(() => fromBytes(Float64Array.from(values), [values.length], "float64").on(device, dtype));
}

export function zeros(shape: readonly number[], dtype: DType, device: string): Tensor {
  return op("zeros", shape, dtype, null, device);
}

export function concat(tensors: readonly Tensor[], axis = 0): Tensor {
  return op("cat", tensors, axis);
}

/** Runs one backward pass from several outputs, each with its gradient. */
export function backwardFrom(pairs: readonly [output: Tensor, gradient: Tensor][]): void {
  if (pairs.length > 0)
    bridge().backward(
      pairs.map(([output]) => output),
      pairs.map(([, gradient]) => gradient),
    );
}
