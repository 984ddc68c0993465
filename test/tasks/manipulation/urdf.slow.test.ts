import { mkdirSync, truncateSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { boundsOf } from "../../../src/tasks/manipulation/simulator/object.js";
import { pull } from "../../../src/tasks/manipulation/simulator/physics.js";
import { readUrdf } from "../../../src/tasks/manipulation/urdf/urdf.js";
import { UserError } from "../../../src/util/errors.js";
import { range } from "../../../src/util/numbers.js";
import { scratch } from "../../support/files.js";
import {
  CUPBOARD,
  colourAt,
  joint,
  link,
  pixelOf,
  pullAt,
  robot,
  single,
  slab,
  tree,
  urdfFile,
  viewOf,
  visual,
} from "../../support/objects.js";

const mesh = (name, more = "") => visual(`<mesh filename="${name}" ${more}/>`);
const meshFile = (name, content, others = {}) => urdfFile(single(mesh(name)), { [name]: content, ...others });
const BOX = slab("0.2 0.2 0.2");

/** A square in the plane x = 0, as two triangles. */
const SQUARE = [0, 0, 0, 0, 0.5, 0, 0, 0.5, 0.25, 0, 0, 0, 0, 0.5, 0.25, 0, 0, 0.25];
const VERTICES = "v 0 0 0\nv 0 0.5 0\nv 0 .5 2.5e-1\nv 0 0 +0.25\n";
const OBJ = `${VERTICES}f 1 2 3\nf 1 3 4\n`;
const facet = (start) =>
  `facet normal 0 0 0\n outer loop\n${range(3)
    .map((i) => `  vertex ${SQUARE.slice(start + 3 * i, start + 3 * i + 3).join(" ")}\n`)
    .join("")} endloop\nendfacet\n`;
const TEXT_STL = `solid square\n${facet(0)}${facet(9)}endsolid square\n`;

function binaryStl(values = SQUARE) {
  const bytes = Buffer.alloc(84 + (50 * values.length) / 9);
  bytes.write("solid, as some exporters begin even a binary file");
  bytes.writeUInt32LE(values.length / 9, 80);
  for (const [i, value] of values.entries()) bytes.writeFloatLE(value, 96 + 50 * Math.floor(i / 9) + 4 * (i % 9));
  return bytes;
}

const trianglesOf = (path) => readUrdf(path).shapes.flatMap(({ triangles }) => [...triangles]);

describe("meshes", () => {
  it.each([
    ["plain", "m.obj", OBJ],
    ["a polygon with normals and texture points", "m.obj", `${VERTICES}vn 1 0 0\nvt 0 0\nf 1/1/1 2//1 3/1 4\n`],
    ["several objects", "m.obj", `o a\n${VERTICES}f 1 2 3\no b\ng c\nf -4 -2 -1`],
    ["from Windows", "M.OBJ", `\uFEFF${OBJ.replace("f", "# C:\\meshes\\\nf").replaceAll("\n", " \r\n")}`],
    ["with old line ends and tabs", "m.obj", OBJ.replaceAll("\n", "\r\t").replaceAll(" ", "\t")],
    ["with a joined line and comments", "m.obj", `${VERTICES}f 1 2 \\\n 3 4 # the front\n`],
    ["with a comment in Latin-1", "m.obj", Buffer.from(`# T\xfcr\n${OBJ}`, "latin1")],
    ["without its MTL file", "m.obj", `mtllib gone.mtl\nusemtl wood\n${OBJ}`],
    ["text", "m.stl", TEXT_STL],
    ["text in capitals", "m.STL", TEXT_STL.toUpperCase()],
    ["binary", "m.stl", binaryStl()],
  ])("reads a square: %s, %s", (_, name, content) => {
    expect(trianglesOf(meshFile(name, content))).toEqual(SQUARE);
  });

  it("finds them by every kind of path", () => {
    const folder = tree({ "ws/shelf/meshes/a b.obj": OBJ });
    const whole = join(folder, "ws/shelf/meshes/a b.obj");
    const paths = ["../meshes/a b.obj", "..\\meshes\\a b.obj", whole, pathToFileURL(whole).href];
    for (const path of [
      ...paths,
      ...["shelf/meshes", "meshes", "renamed/meshes"].map((pack) => `package://${pack}/a b.obj`),
    ]) {
      expect(
        trianglesOf(join(tree({ "ws/shelf/urdf/o.urdf": single(mesh(path)) }, folder), "ws/shelf/urdf/o.urdf")),
      ).toEqual(SQUARE);
    }
    tree({ "ws/other/o.urdf": single(mesh("package://shelf/meshes/a b.obj")), "ws/other/meshes/a b.obj": "" }, folder);
    expect(trianglesOf(join(folder, "ws/other/o.urdf"))).toEqual(SQUARE);
  });

  it("takes a colour from the URDF, or else from the MTL file", () => {
    const files = {
      "m.obj": `mtllib none.mtl m.mtl\n${VERTICES}usemtl red oak\nf 1 2 3\nusemtl ash\nf 1 3 4\n`,
      "m.mtl": "newmtl red oak\nKd 1 0 0\nmap_Kd oak.jpg\nnewmtl ash\nKd 0.5\n",
    };
    const coloursOf = (text) => readUrdf(urdfFile(text, files)).shapes.map(({ colour }) => String(colour));
    expect(coloursOf(single(mesh("m.obj")))).toEqual(["1,0,0", "0.5,0.5,0.5"]);
    const named = single(mesh("m.obj").replace("</visual>", '<material name="b"/></visual>'));
    expect(
      coloursOf(named.replace("</robot>", '<material name="b"><color rgba="0 0 1 1"/></material></robot>')),
    ).toEqual(["0,0,1", "0,0,1"]);
  });
});

describe("a URDF", () => {
  it("has the sizes of its primitives and scaled meshes, and collision shapes stand in for visual ones", () => {
    const boundsFor = (shape) => boundsOf(readUrdf(urdfFile(single(shape), { "m.obj": OBJ })));
    const collision = slab("3 3 3").replaceAll("visual", "collision");
    expect(boundsFor(visual('<sphere radius="0.3"/>')).across).toBeCloseTo(0.6, 5);
    expect(boundsFor(visual('<cylinder radius="0.3" length="0.1"/>')).across).toBeCloseTo(0.6, 5);
    expect(boundsFor(visual('<cylinder radius="0.1" length="0.7"/>')).across).toBeCloseTo(0.7, 5);
    expect(boundsFor(mesh("m.obj", 'scale="1 -2 8"'))).toEqual({ centre: [0, -0.5, 1], across: 2 });
    expect(boundsFor(collision).across).toBeCloseTo(3, 5);
    expect(boundsFor(BOX + collision).across).toBeCloseTo(0.2, 5);
  });

  it("may be laid out as PartNet-Mobility's are", async () => {
    // Y is up in the meshes, the front is +z, each face is doubled, and the parent comes last.
    const door = "mtllib d.mtl\nusemtl m\nv 0 0 0\nv 0.6 0 0\nv 0.6 0.5 0\nv 0 0.5 0\nf 1 2 3 4\nf 4 3 2 1\n";
    const text = robot(
      link("base"),
      link("link_0", mesh("textured_objs/d.obj")),
      joint("joint_0", "revolute", "link_1", "link_0", { axis: "0 -1 0", limits: [0, 3.14] }),
      link("link_1", slab("0.6 0.5 0.4", "0.3 0.25 -0.21")),
      joint("joint_1", "fixed", "base", "link_1", { rpy: "1.570796326794897 0 -1.570796326794897" }),
    );
    const urdf = urdfFile(text, { "textured_objs/d.obj": door, "textured_objs/d.mtl": "newmtl m\nKd 0 1 0\n" });
    const view = viewOf({ urdf, camera: { position: [-2.5, 0, 0], target: [0, 0, 0] } });
    const pixel = pixelOf([0, 0.4, 0.25]);
    expect(view.touch(...pixel).normal[0]).toBeCloseTo(-1, 6);
    expect(colourAt(view, pixel).map(Boolean)).toEqual([false, true, false]);
    expect((await pullAt(view, pixel)).success).toBe(true);
  });

  it.each([
    ["a byte-order mark and CRLF", `\uFEFF${CUPBOARD.replaceAll("\n", "\r\n")}`],
    ["a licence before the declaration", `\n<!-- Copyright ---- 2024 <!ENTITY -->\n${CUPBOARD}`],
    [
      "loose spacing and single quotes",
      CUPBOARD.replace(/xyz="(.*?)"/g, (_, list) => `xyz=' ${list.replaceAll(" ", "\n\t")} '`),
    ],
    [
      "a transmission that names a joint",
      CUPBOARD.replace("</robot>", '<transmission><joint name="drawer"/></transmission></robot>'),
    ],
  ])("reads the same with %s", (_, text) => {
    expect(readUrdf(urdfFile(text))).toEqual(readUrdf(urdfFile(CUPBOARD)));
  });

  it("starts a joint within its limits, and fixes one that has no range", () => {
    const text = robot(
      ...["a", "b", "c"].map((name) => link(name, BOX)),
      joint("stuck", "prismatic", "a", "b", { limits: [0.5, 0.5] }),
      joint("free", "revolute", "b", "c", { limits: [0.2, 1], axis: "0 0 5" }),
    );
    expect(readUrdf(urdfFile(text)).parts).toMatchObject([
      { name: "free", value: 0.2, axis: [0, 0, 1], origin: { at: [0.5, 0, 0] } },
    ]);
  });

  it.each(['"/><include file="x"/><joint name="', "__proto__", "constructor"])(
    "keeps the name %s as text",
    async (name) => {
      const escaped = name.replaceAll("<", "&lt;").replaceAll('"', "&quot;");
      const urdf = urdfFile(robot(link("world"), link(escaped, BOX), joint(escaped, "prismatic", "world", escaped)));
      const view = viewOf({ urdf });
      expect(view.object.parts).toMatchObject([{ name, value: 0 }]);
      expect((await pullAt(view, [168, 168])).success).toBe(true);
    },
  );
});

describe("a bad file is refused, with its name and the cause", () => {
  const links = ["a", "b", "c"].map((name) => link(name, BOX));
  const slide = (parent, child, options) => joint(parent + child, "prismatic", parent, child, options);
  const chain = (count, type) =>
    robot(link("l0"), ...range(count, 1).flatMap((i) => [link(`l${i}`), joint(`j${i}`, type, `l${i - 1}`, `l${i}`)]));

  function expectRefusal(path, cause) {
    for (const expected of [UserError, path, cause]) expect(() => viewOf({ urdf: path, size: 28 })).toThrow(expected);
  }

  it.each([
    [/link 'part'.*'meshes\/gone.obj' is missing/, single(mesh("meshes/gone.obj"))],
    [/'package:\/\/p\/gone.stl' is missing/, single(mesh("package://p/gone.stl"))],
    [/'\.' is missing/, single(mesh("."))],
    [/is a URL/, single(mesh("https://example.invalid/m.obj"))],
    [/cycle through the link '[bc]'/, robot(...links, slide("b", "c"), slide("c", "b"))],
    [/cycle through the link 'a'/, robot(links[0], slide("a", "a"))],
    [/closes a cycle/, robot(...links, slide("a", "b"), slide("b", "c"), slide("a", "c"))],
    [/no movable joint/, single(BOX, "fixed")],
    [/no link that moves has a shape/, single("")],
    [/no joints connect/, robot(...links, slide("a", "b"))],
    [/'d', which is no link/, robot(...links, slide("a", "d"))],
    [/two links are named 'a'/, robot(...links, links[0])],
    [/no links/, robot()],
    [/joint 'j': its axis is zero/, single(BOX, "revolute", { axis: "0 0 0" })],
    [/line 6: 'NaN' is not a number/, single(BOX, "revolute", { xyz: "0 NaN 0" })],
    [/'1e400' is not a number/, single(slab("1e400 1 1"))],
    [/decimals with a point/, single(slab("0,5 1 1"))],
    [/expected 3 numbers/, single(slab("1 1"))],
    [/lower limit, 1, is above/, single(BOX, "revolute", { limits: [1, 0] })],
    [/has no <limit>/, single(BOX).replace(/<limit.*?>/, "")],
    [/type is 'floating'/, single(BOX, "floating")],
    [/mimics 'j'/, single(BOX, "revolute", { more: '<mimic joint="j"/>' })],
    [/no box, cylinder, sphere or mesh/, single(visual("<capsule/>"))],
    [/shapes have no size/, single(slab("0 0 0"))],
    [/smaller "scale"/, single(slab("400 600 800"))],
    [/XML entities/, `<!DOCTYPE robot [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><robot name="&b;"/>`],
    [/xacro/, robot('<xacro:door xmlns:xacro="xacro"/>')],
    [/not valid XML/, CUPBOARD.slice(0, 400)],
    [/not valid XML/, ""],
    [/not <robot>/, "<mujoco/>"],
    [/UTF-8/, Buffer.from(`\uFEFF${CUPBOARD}`, "utf16le")],
    [/limit of 2 MB/, CUPBOARD + " ".repeat(2e6)],
    [/limit of 1000 namespaces/, robot('<a xmlns:b="c">'.repeat(1001))],
    [/limit of 50000 tags/, robot("<a>".repeat(60_000))],
    [/no links/, robot("<a>".repeat(20_000) + "</a>".repeat(20_000))],
    [/limit of 1000 links/, chain(1000, "fixed")],
    [/limit of 32 movable joints/, chain(33, "revolute")],
    [/limit of 1000000 triangles/, single(visual('<sphere radius="1"/>').repeat(2000))],
    [/cover the picture/, single(slab("1 3 3").repeat(600))],
  ])("%s", (cause, text) => expectRefusal(urdfFile(text), cause));

  it.each([
    [/m.obj: line 2: 'nan' is not a number/, "m.obj", "v 0 0 0\nv nan 0 0\n"],
    [/line 5: '5' is none of the 4 vertices/, "m.obj", `${VERTICES}f 1 2 5`],
    [/'0' is none/, "m.obj", `${VERTICES}f 0 1 2`],
    [/three vertices/, "m.obj", `${VERTICES}f 1 2`],
    [/no faces/, "m.obj", "version https://git-lfs.github.com/spec/v1\n"],
    [/limit of 1000000 triangles/, "m.obj", VERTICES + `f ${"1 2 3 4 ".repeat(1e5)}\n`.repeat(3)],
    [/m.stl: triangle 2 has the coordinate NaN/, "m.stl", binaryStl(SQUARE.with(10, Number.NaN))],
    [/cut short/, "m.stl", binaryStl().subarray(0, 150)],
    [/cut short/, "m.stl", `solid\n${facet(0)}`],
    [/only OBJ and STL/, "m.dae", "<COLLADA/>"],
  ])("%s", (cause, name, content) => expectRefusal(meshFile(name, content), cause));

  it("a huge mesh, a folder and no file", () => {
    const path = meshFile("m.obj", OBJ);
    truncateSync(join(dirname(path), "m.obj"), 5e9);
    expectRefusal(path, /limit of 100 MB/);
    const folder = scratch("folder.urdf");
    expectRefusal(folder, /no such file/);
    mkdirSync(folder);
    expectRefusal(folder, /no such file/);
  });
});

describe("a damaged file", () => {
  const WORDS = [
    "",
    "0",
    "-1",
    "9",
    "1e9",
    "1e-30",
    "NaN",
    "<",
    ">",
    '"',
    "&",
    "&#0;",
    "\n",
    "/",
    "\0",
    "\xff",
    "<!--",
    "frame",
    "left",
  ];
  const edits = fc.array(fc.tuple(fc.nat(), fc.boolean(), fc.constantFrom(...WORDS)), { minLength: 1, maxLength: 3 });

  /** Replaces whole words, which often leaves a file readable, or single bytes. */
  function damage(content, changes) {
    let text = Buffer.from(content).toString("latin1");
    for (const [at, isWord, put] of changes) {
      const targets = [...text.matchAll(isWord ? /-?[\d.]+/g : /./gs)];
      const target = targets[at % targets.length];
      if (target) text = text.slice(0, target.index) + put + text.slice(target.index + target[0].length);
    }
    return Buffer.from(text, "latin1");
  }

  it.each([
    ["o.urdf", CUPBOARD, {}],
    ["m.obj", OBJ, { "o.urdf": single(mesh("m.obj")) }],
    ["m.mtl", "newmtl m\nKd 1 0.5 0\n", { "o.urdf": single(mesh("m.obj")), "m.obj": `mtllib m.mtl\nusemtl m\n${OBJ}` }],
    ["m.stl", TEXT_STL, { "o.urdf": single(mesh("m.stl")) }],
    ["b.stl", binaryStl(), { "o.urdf": single(mesh("b.stl")) }],
  ])("%s gets a clear error, or draws and pulls to a finite result", async (name, content, others) => {
    const folder = tree(others);
    const urdf = join(folder, "o.urdf");
    const ends = new Set();
    const property = fc.asyncProperty(edits, async (changes) => {
      tree({ [name]: damage(content, changes) }, folder);
      let view: ReturnType<typeof viewOf>;
      try {
        view = viewOf({ urdf, size: 28 });
      } catch (error) {
        expect(error).toBeInstanceOf(UserError);
        expect(error.message).toContain(urdf);
        expect(error.message).not.toMatch(/Internal error|undefined|Cannot read prop|call stack/);
        return void ends.add("refused");
      }
      expect(view.picture().data).toHaveLength(3 * 28 * 28);
      for (const touch of [view.touch(16, 12), view.touch(16, 16), { part: 0, point: [0, 0, 0], normal: [1, 0, 0] }]) {
        const { motion, cosine } = await pull(view.object.parts, touch);
        expect(motion + cosine).not.toBeNaN();
      }
      ends.add("read");
    });
    await fc.assert(property, { seed: 1, numRuns: 100 });
    expect(ends).toEqual(new Set(["refused", "read"]));
  });
});
