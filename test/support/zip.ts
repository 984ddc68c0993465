import { crc32, deflateRawSync } from "node:zlib";

const fields = (...pairs) =>
  Buffer.concat(pairs.map(([bytes, value]) => Buffer.from(new Uint32Array([value]).buffer, 0, bytes)));

/** A zip file of these names and contents. */
export function zip(files) {
  const [bodies, listing] = [[], []];
  let offset = 0;
  for (const [path, content] of Object.entries(files)) {
    const [name, packed] = [Buffer.from(path), deflateRawSync(content)];
    const sizes = fields(
      [4, crc32(content)],
      [4, packed.length],
      [4, Buffer.byteLength(content)],
      [2, name.length],
      [2, 0],
    );
    const header = Buffer.concat([fields([2, 20], [2, 0], [2, 8], [4, 0]), sizes]);
    bodies.push(Buffer.concat([fields([4, 0x04034b50]), header, name, packed]));
    listing.push(fields([4, 0x02014b50], [2, 20]), header, Buffer.alloc(10), fields([4, offset]), name);
    offset += bodies.at(-1).length;
  }
  const [directory, count] = [Buffer.concat(listing), bodies.length];
  const end = fields([4, 0x06054b50], [4, 0], [2, count], [2, count], [4, directory.length], [4, offset], [2, 0]);
  return Buffer.concat([...bodies, directory, end]);
}
