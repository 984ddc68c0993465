/** Writes a run's metrics as TensorBoard scalars, which are TFRecords of `Event` protocol buffers. */
import { appendFileSync, mkdirSync, readdirSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { must } from "../../util/errors.js";
import { range } from "../../util/numbers.js";
import { loggedPoints, type MetricsLine, type Point, pointOf } from "./tracker.js";

const FOLDER = "tensorboard";
const OUR_FILE = /^events\.out\.tfevents\.(\d+)\.grpo-ma$/;
const EVENTS_PER_WRITE = 1000;

const CRC32C = Uint32Array.from(range(256), (byte) =>
  range(8).reduce((crc) => (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0), byte),
);

function withChecksum(bytes: Buffer): Buffer[] {
  let crc = ~0;
  for (const byte of bytes) crc = (crc >>> 8) ^ must(CRC32C[(crc ^ byte) & 0xff]);
  const masked = ((~crc >>> 15) | (~crc << 17)) + 0xa282ead8;
  return [bytes, littleEndian(Uint32Array.of(masked))];
}

/** Every processor that libtorch is built for is little-endian. */
const littleEndian = (array: ArrayBufferView): Buffer => Buffer.from(array.buffer);

const varint = (value: number): number[] =>
  value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))];

/** Protocol buffer fields, by wire type. */
const field = {
  integer: (number: number, value: number) => Buffer.from([number << 3, ...varint(value)]),
  double: (number: number, value: number) => Buffer.from([(number << 3) | 1, ...littleEndian(Float64Array.of(value))]),
  bytes: (number: number, ...parts: Buffer[]) => {
    const body = Buffer.concat(parts);
    return Buffer.concat([Buffer.from([(number << 3) | 2, ...varint(body.length)]), body]);
  },
  float: (number: number, value: number) => Buffer.from([(number << 3) | 5, ...littleEndian(Float32Array.of(value))]),
};

const EVENT = { wallTime: 1, step: 2, fileVersion: 3, summary: 5, sessionLog: 7 };
const SUMMARY = { value: 1 };
const VALUE = { tag: 1, simpleValue: 2 };
const SESSION_LOG = { status: 1 };
const START = 1;

function event(time: number, step: number, what: Buffer): Buffer {
  const body = Buffer.concat([field.double(EVENT.wallTime, time), field.integer(EVENT.step, step), what]);
  return Buffer.concat([littleEndian(BigUint64Array.of(BigInt(body.length))), body].flatMap(withChecksum));
}

function scalars({ step, values }: Point, time: number): Buffer {
  const summary = Object.entries(values).map(([name, value]) =>
    field.bytes(SUMMARY.value, field.bytes(VALUE.tag, Buffer.from(name)), field.float(VALUE.simpleValue, value)),
  );
  return event(time, step, field.bytes(EVENT.summary, ...summary));
}

export class TensorBoardLog {
  private readonly path: string;

  /**
   * Replaces the run's event file by one with what its logs hold now, so open it after they are cut back for a resume.
   * The file gets a later name and starts a session, which makes a running TensorBoard drop the steps that it had.
   */
  constructor(run: string) {
    const folder = join(run, FOLDER);
    mkdirSync(folder, { recursive: true });
    let stamp = Date.now();
    for (const name of readdirSync(folder).filter((file) => OUR_FILE.test(file))) {
      stamp = Math.max(stamp, Number(OUR_FILE.exec(name)?.[1]) + 1);
      // The old file is emptied, since a running TensorBoard stays stuck on a file that is removed.
      truncateSync(join(folder, name));
    }
    this.path = join(folder, `events.out.tfevents.${stamp}.grpo-ma`);

    // The logs hold no dates, so earlier steps are dated as if they had run without a pause until now.
    const elapsed = new Map<number, number>();
    let total = 0;
    const points = loggedPoints(run);
    for (const { step, values } of points) {
      total += values["train/step_time"] ?? 0;
      elapsed.set(step, total);
    }
    const start = Date.now() / 1000 - total;
    const events = [
      event(start, 0, field.bytes(EVENT.fileVersion, Buffer.from("brain.Event:2"))),
      event(start, 0, field.bytes(EVENT.sessionLog, field.integer(SESSION_LOG.status, START))),
    ];
    for (const point of points) {
      events.push(scalars(point, start + must(elapsed.get(point.step))));
      if (events.length >= EVENTS_PER_WRITE) appendFileSync(this.path, Buffer.concat(events.splice(0)));
    }
    appendFileSync(this.path, Buffer.concat(events));
  }

  add(log: Point["log"], line: MetricsLine): void {
    appendFileSync(this.path, scalars(pointOf(log, line), Date.now() / 1000));
  }
}
