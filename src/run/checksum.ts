import { createHash } from "node:crypto";
import { closeSync, openSync, readSync } from "node:fs";

/** The SHA-256 of these files' contents joined together. The files may be of any size. */
export function checksumOf(...paths: string[]): string {
  const [hash, buffer] = [createHash("sha256"), Buffer.allocUnsafe(2 ** 20)];
  for (const path of paths) {
    const file = openSync(path, "r");
    try {
      for (let size = readSync(file, buffer); size > 0; size = readSync(file, buffer))
        hash.update(buffer.subarray(0, size));
    } finally {
      closeSync(file);
    }
  }
  return hash.digest("hex");
}
