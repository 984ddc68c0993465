/** Where `serve` listens, and who may ask it. */
import { setting, text, whole } from "./setting.js";

export const listening = {
  host: setting(text.default("127.0.0.1"), "Address to listen on; any but loopback needs a key in GRPO_MA_API_KEY"),
  port: setting(whole(0).max(65535).default(8000), "Port to listen on; 0 takes a free one"),
  // Other users of a machine can read a command line, so the key has no flag.
  apiKey: setting(text.optional(), "Key that clients must send (default: GRPO_MA_API_KEY)", { flag: "none" }),
};
