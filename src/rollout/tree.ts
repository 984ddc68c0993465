/** The record of what was sampled for one prompt, as rollouts.jsonl stores it. */

export interface Tree {
  /** The model's whole input. */
  tokens: number[];
  children: TreeNode[];
}

export interface TreeNode {
  tokens: number[];
  /** Null for a token that the sampler wrote for the model. */
  logprobs: (number | null)[];
  /** Without the end-of-turn token. */
  text: string;
  /** What ended the node: its closing tag, the end of the turn, or its token limit. */
  finish: "tag" | "eos" | "length";
  /** Set if the sampler had to close the thought, which `finish` does not show in a whole response. */
  forcedClose?: true;
  /** Mean entropy of the distributions that its tokens were drawn from. */
  entropy: number;
  advantage: number;
  /** Inner nodes only. */
  children?: TreeNode[];
  value?: number | null;
  /** Leaves only. */
  reward?: number | null;
  rewards?: Record<string, number | null>;
}

export function emptyNode(): TreeNode {
  return { tokens: [], logprobs: [], text: "", finish: "eos", entropy: 0, advantage: 0 };
}

/** The nodes by depth: thoughts, then answers. */
export function levels(tree: Tree): TreeNode[][] {
  const found: TreeNode[][] = [];
  for (let level = tree.children; level.length > 0; level = level.flatMap((node) => node.children ?? [])) {
    found.push(level);
  }
  return found;
}

export function leaves(node: Tree | TreeNode): TreeNode[] {
  return node.children?.flatMap(leaves) ?? [node as TreeNode];
}

/** For each node, depth first, the nodes from the root's child down to it. */
export function paths(parent: Tree | TreeNode): TreeNode[][] {
  return (parent.children ?? []).flatMap((node) => [[node], ...paths(node).map((path) => [node, ...path])]);
}

export function sampledCount(node: TreeNode): number {
  return node.logprobs.filter((logprob) => logprob !== null).length;
}
