/** The events of the last while, as JSON Lines in two files that any user of the node may read. */
import fs from 'node:fs';
import { setImmediate as nextTurn, setTimeout } from 'node:timers/promises';
import { codeOf } from '../linux/sys.js';
import type { AgentEvent } from '../model/event.js';
import { parseState } from '../state/files.js';
import type { StateWriter } from '../state/writer.js';
import { Appender, sizeOf } from './appender.js';

const FILE = 'events.jsonl';
const MAX_FILE_BYTES = 32 * 2 ** 20;
const CHUNK_BYTES = 2 ** 20;
const FOLLOW_MS = 100;

export class JournalWriter extends Appender {
  constructor(writer: StateWriter) {
    super(writer, FILE, rotateIfFull);
  }
}

async function rotateIfFull(path: string): Promise<string> {
  if ((await sizeOf(path)) >= MAX_FILE_BYTES) {
    await fs.promises.rename(path, `${path}.1`);
  }
  return path;
}

export interface Reading {
  /** Skips, without parsing them, lines that lack this text. */
  containing?: string;
  /** Goes on as events are added, until the caller stops. */
  follow?: boolean;
  /** Starts this far before the end. */
  lastBytes?: number;
}

/** Oldest first. Lines that are cut short or garbled are skipped. */
export async function* readJournal(
  stateDir: string,
  { containing = '', follow, lastBytes }: Reading = {},
): AsyncGenerator<AgentEvent> {
  const path = `${stateDir}/${FILE}`;
  const files = [lastBytes === undefined ? openIfThere(`${path}.1`) : undefined, openIfThere(path)].filter(
    (fd) => fd !== undefined,
  );
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let offset =
    files[0] === undefined || lastBytes === undefined ? 0 : Math.max(0, fs.fstatSync(files[0]).size - lastBytes);
  try {
    for (;;) {
      const [fd] = files;
      const length = fd === undefined ? 0 : fs.readSync(fd, chunk, 0, CHUNK_BYTES, offset);
      const whole = chunk.subarray(0, length).lastIndexOf(0x0a) + 1 || (length === CHUNK_BYTES ? length : 0);
      if (whole > 0) {
        offset += whole;
        if (chunk.subarray(0, whole).includes(containing)) {
          yield* eventsIn(chunk.toString('utf8', 0, whole), containing);
        }
        await nextTurn();
      } else if (fd !== undefined && files.length > 1) {
        fs.closeSync(fd);
        files.shift();
        offset = 0;
      } else if (follow) {
        await setTimeout(FOLLOW_MS);
        const isSame = fd !== undefined && fs.statSync(path, { throwIfNoEntry: false })?.ino === fs.fstatSync(fd).ino;
        const next = isSame ? undefined : openIfThere(path);
        if (next !== undefined) {
          files.push(next);
        }
      } else {
        return;
      }
    }
  } finally {
    for (const fd of files) {
      fs.closeSync(fd);
    }
  }
}

function* eventsIn(text: string, containing: string): Generator<AgentEvent> {
  for (const line of text.split('\n')) {
    const event =
      line && line.includes(containing)
        ? (parseState(line) as (Partial<AgentEvent> & { level?: string }) | null)
        : undefined;
    if (![event?.time, event?.type, event?.reason].every((field) => typeof field === 'string')) {
      continue;
    }
    delete event?.level;
    yield event as AgentEvent;
  }
}

function openIfThere(path: string): number | undefined {
  try {
    return fs.openSync(path, 'r');
  } catch (error) {
    if (codeOf(error) === 'ENOENT') {
      return undefined;
    }
    throw error;
  }
}
