/**
 * Reads OBJ, with the colours of its MTL files, and STL. Textures and stored normals are left out.
 *
 * The loaders of three.js take 22 MB, and turn a damaged mesh into a wrong one with no error: `0,5` becomes 0, and a
 * corner that is no vertex becomes NaN. obj-file-parser accepts both files too.
 */
import { readFileSync, statSync } from "node:fs";
import { dirname, extname, resolve } from "node:path";
import { inspect } from "node:util";
import { blame, messageOf } from "../../../util/errors.js";
import { type Vector, vectorAt } from "../simulator/vectors.js";

export const MAX_TRIANGLES = 1e6;
/** The most bytes in all the mesh files of one object. */
const MAX_BYTES = 100e6;
const LARGEST = 1e9;
const DECIMAL = /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;

/** The triangles of a mesh that have one colour. */
export interface Patch {
  triangles: Float32Array;
  colour?: Vector;
}

export const shown = (text: string): string => inspect(text, { maxStringLength: 80, breakLength: Infinity });
export const tooManyTriangles = (): Error => new Error(`the object is over the limit of ${MAX_TRIANGLES} triangles`);

export function decimal(word: string): number {
  const value = DECIMAL.test(word) ? Number(word) : Number.NaN;
  if (Math.abs(value) <= LARGEST) return value;
  const hint = /\d,\d/.test(word) ? "; write decimals with a point, and put spaces between numbers" : "";
  throw new Error(`${shown(word)} is not a number from -1e9 to 1e9${hint}`);
}

export const asColour = (values: number[]): Vector =>
  vectorAt(
    values.map((value) => Math.min(1, Math.max(0, value))),
    0,
  );

/** Gives a plain file's size, and undefined for anything else, since reading a pipe or a device might never end. */
export function fileSize(path: string): number | undefined {
  try {
    const stats = statSync(path);
    return stats.isFile() ? stats.size : undefined;
  } catch {
    return undefined;
  }
}

/** Calls `read` with what follows the keyword on each line that starts with one of `keywords`. */
function eachLine(bytes: Buffer, keywords: string, read: (keyword: string, rest: string) => void): void {
  // A backslash after a space joins two lines. The form feed keeps their count for messages.
  const text = new TextDecoder().decode(bytes).replace(/ \\\r?\n/g, " \f");
  for (const { 1: keyword = "", 2: rest = "", index } of text.matchAll(
    new RegExp(`^[^\\S\\r\\n\\u2028\\u2029]*(${keywords})[ \\t](.*)`, "gim"),
  )) {
    try {
      if (rest.length > 1e6) throw new Error("it is over a million characters long");
      read(keyword.toLowerCase(), rest.trim());
    } catch (error) {
      let line = 1;
      for (const _ of text.slice(0, index).matchAll(/\r\n?|[\n\f]/g)) line++;
      throw new Error(`line ${line}: ${messageOf(error)}`);
    }
  }
}

const wordsOf = (rest: string): string[] => rest.replace(/#.*/, "").match(/\S+/g) ?? [];

function threeNumbers(rest: string): number[] {
  const numbers = wordsOf(rest).slice(0, 3).map(decimal);
  if (numbers.length < 3) throw new Error(`expected three numbers, not ${shown(rest)}`);
  return numbers;
}

/** Reads a binary or a text STL. A binary file may start with "solid" too, so its length decides which it is. */
function readStl(bytes: Buffer): Float32Array {
  const count = bytes.length >= 84 ? bytes.readUInt32LE(80) : Number.NaN;
  if (bytes.length >= 84 + 50 * count && count > 0) {
    if (count > MAX_TRIANGLES) throw tooManyTriangles();
    const triangles = new Float32Array(9 * count).map((_, i) =>
      bytes.readFloatLE(96 + 50 * Math.floor(i / 9) + 4 * (i % 9)),
    );
    const bad = triangles.findIndex((value) => !(Math.abs(value) <= LARGEST));
    if (bad >= 0) throw new Error(`triangle ${Math.floor(bad / 9) + 1} has the coordinate ${triangles[bad]}`);
    return triangles;
  }
  const corners: number[] = [];
  eachLine(bytes, "vertex", (_, rest) => {
    if (corners.push(...threeNumbers(rest)) > 9 * MAX_TRIANGLES) throw tooManyTriangles();
  });
  if (corners.length % 9 !== 0 || !/endsolid/i.test(bytes.subarray(-1000).toString("latin1"))) {
    throw new Error("it is cut short, or is no STL file");
  }
  return Float32Array.from(corners);
}

/** Reads the meshes of one object. Each file is read once, and all share one limit on bytes. */
export class MeshReader {
  private bytesLeft = MAX_BYTES;
  private readonly meshes = new Map<string, Patch[]>();
  private readonly libraries = new Map<string, Map<string, Vector>>();

  read(path: string): Patch[] {
    const patches = this.meshes.get(path) ?? blame(`the mesh ${path}`, () => this.parse(path));
    this.meshes.set(path, patches);
    return patches;
  }

  private parse(path: string): Patch[] {
    const format = extname(path).toLowerCase();
    if (format !== ".obj" && format !== ".stl") throw new Error("only OBJ and STL files are read; convert it to one");
    const bytes = this.bytesOf(path);
    const patches = format === ".obj" ? this.readObj(bytes, dirname(path)) : [{ triangles: readStl(bytes) }];
    if (!patches[0]?.triangles.length) throw new Error("it has no faces");
    return patches;
  }

  private bytesOf(path: string): Buffer {
    const size = fileSize(path) ?? 0;
    this.bytesLeft -= size;
    if (this.bytesLeft < 0) throw new Error(`the object's meshes are over the limit of ${MAX_BYTES / 1e6} MB`);
    return size > 0 ? readFileSync(path) : Buffer.alloc(0);
  }

  /** Reads an MTL file. A missing one gives no colours and no error, since meshes are often copied without theirs. */
  private coloursIn(path: string): Map<string, Vector> {
    const known = this.libraries.get(path);
    if (known) return known;
    const colours = new Map<string, Vector>();
    let name = "";
    blame(path, () =>
      eachLine(this.bytesOf(path), "newmtl|kd", (keyword, rest) => {
        if (keyword === "newmtl") name = rest;
        // One number is a grey.
        else
          colours.set(
            name,
            asColour(threeNumbers(wordsOf(rest).length === 1 ? `${wordsOf(rest)[0]} `.repeat(3) : rest)),
          );
      }),
    );
    this.libraries.set(path, colours);
    return colours;
  }

  /** Reads an OBJ file. Its objects and groups are merged, and a polygon becomes a fan of triangles. */
  private readObj(bytes: Buffer, folder: string): Patch[] {
    const vertices: number[] = [];
    const byMaterial = new Map<string, number[]>();
    const libraries = new Set<string>();
    let [material, count] = ["", 0];
    const cornerOf = (word: string): number => {
      const index = Number(/^-?\d+(?=\/|$)/.exec(word)?.[0]);
      const start = index < 0 ? vertices.length + 3 * index : 3 * (index - 1);
      if (start >= 0 && start < vertices.length) return start;
      throw new Error(`${shown(word)} is none of the ${vertices.length / 3} vertices so far`);
    };
    eachLine(bytes, "v|f|usemtl|mtllib", (keyword, rest) => {
      if (keyword === "usemtl") material = rest;
      else if (keyword === "mtllib") {
        if (libraries.add(rest).size > 100) throw new Error("the mesh names over 100 MTL files");
      } else if (keyword === "v") {
        if (vertices.push(...threeNumbers(rest)) > 9 * MAX_TRIANGLES) throw tooManyTriangles();
      } else {
        const corners = wordsOf(rest).map(cornerOf);
        if (corners.length < 3) throw new Error("a face needs three vertices");
        count += corners.length - 2;
        if (count > MAX_TRIANGLES) throw tooManyTriangles();
        const starts = byMaterial.get(material) ?? [];
        if (byMaterial.set(material, starts).size > 1000) throw new Error("the mesh uses over 1000 materials");
        for (let i = 2; i < corners.length; i++) starts.push(...([corners[0], corners[i - 1], corners[i]] as number[]));
      }
    });
    // A line names one file with spaces in its name, or several.
    const names = [...libraries].flatMap((line) => [line, ...wordsOf(line).slice(0, 10)]);
    const palettes = names.map((name) => this.coloursIn(resolve(folder, name.replaceAll("\\", "/"))));
    return Array.from(byMaterial, ([name, starts]) => ({
      triangles: new Float32Array(3 * starts.length).map(
        (_, i) => vertices[(starts[Math.floor(i / 3)] as number) + (i % 3)] as number,
      ),
      colour: palettes.find((palette) => palette.has(name))?.get(name),
    }));
  }
}
