import type { JsonObject } from "../../util/files.js";
import type { TokenizerFile } from "./tokenizer.js";

/**
 * For a Llama with a SentencePiece vocabulary, Transformers takes only the tokens and merges from tokenizer.json. The
 * tokenizer's `config` decides where a "▁" goes: before the whole text, or with `legacy` after each added token too.
 * Mistral's and Phi's files are used as they are.
 */
export function asTransformersLoads(file: TokenizerFile, config: JsonObject, modelType: unknown): TokenizerFile {
  const isLlama = modelType === "llama" && /^LlamaTokenizer(Fast)?$/.test(String(config.tokenizer_class));
  if (!isLlama || JSON.stringify([file.pre_tokenizer, file.decoder]).includes('"ByteLevel"')) return file;
  const addsSpace = config.add_prefix_space !== false;
  const scheme = addsSpace ? (config.legacy ? "always" : "first") : "never";
  const decoders = [
    { type: "Replace", pattern: { String: "▁" }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    ...(addsSpace ? [{ type: "Strip", content: " ", start: 1, stop: 0 }] : []),
  ];
  return {
    ...file,
    normalizer: null,
    pre_tokenizer: { type: "Metaspace", replacement: "▁", prepend_scheme: scheme, split: false },
    decoder: { type: "Sequence", decoders },
  };
}
