/** Reading and writing an index, of any size, in little memory. */
import fs from 'node:fs';
import type { Dir } from '../linux/dir.js';
import type { File } from '../linux/file.js';
import { holding } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import { sys } from '../linux/sys.js';
import { formatLine, parseLine } from './index-line.js';
import type { Entry } from './job.js';

export const TEMP_INDEX = 'temp-index';
const NEWLINE = 0x0a;

/** Shared by all readers, so nothing may be left in it across an `await`. Far longer than the longest line. */
const chunk = Buffer.allocUnsafeSlow(256 * 1024);

/**
 * Visits the entries of an index, or only those whose lines hold `needle`, which is many times faster.
 * False if it is missing or proves damaged; the sound lines have been visited even so.
 */
export async function scanIndex(
  dir: Dir,
  name: string,
  pace: Pace,
  visit: (entry: Entry) => void,
  needle?: Buffer,
): Promise<boolean> {
  const isSound = await holding(dir.openFile(name), async (file) => {
    let sound = file.stat.lengthBytes > 0;
    for (let offset = 0; offset < file.stat.lengthBytes; ) {
      const length = fs.readSync(file.fd, chunk, 0, chunk.length, offset);
      const lines = chunk.subarray(0, chunk.subarray(0, length).lastIndexOf(NEWLINE) + 1);
      if (lines.length === 0) {
        return false;
      }
      sound = scanLines(lines, visit, needle) && sound;
      offset += lines.length;
      await pace.step();
    }
    return sound;
  });
  return isSound === true;
}

function scanLines(lines: Buffer, visit: (entry: Entry) => void, needle?: Buffer): boolean {
  let sound = true;
  // The first line is read whether or not it matches, so that a file of garbage does not pass for one of no matches.
  for (let start = 0; start < lines.length; ) {
    const end = lines.indexOf(NEWLINE, start);
    const entry = parseLine(lines.toString('utf8', start, end));
    if (entry) {
      visit(entry);
    } else {
      sound = false;
    }
    const hit = needle ? lines.indexOf(needle, end + 1) : end;
    if (hit < 0) {
      break;
    }
    start = (needle ? lines.lastIndexOf(NEWLINE, hit) : end) + 1;
  }
  return sound;
}

export function writeIndex(dir: Dir, name: string, entries: Entry[]): void {
  writeWhole(dir, name, entries.map(formatLine).join(''));
}

export function writeWhole(dir: Dir, name: string, text: string): void {
  const draft = new Draft(dir);
  try {
    draft.append(text);
    draft.publish(name);
  } finally {
    draft.close();
  }
}

/** A file that appears under its name whole and synced, or not at all. */
export class Draft {
  private readonly file: File;

  constructor(private readonly dir: Dir) {
    dir.unlink(TEMP_INDEX);
    this.file = dir.create(TEMP_INDEX);
  }

  append(text: string): void {
    sys.write(this.file.fd, Buffer.from(text), null);
  }

  publish(name: string): void {
    // Whatever the umask: the mode of `done` decides who may search.
    sys.setMode(this.file.fd, 0o644);
    sys.sync(this.file.fd);
    this.dir.rename(TEMP_INDEX, name, 'replace');
  }

  close(): void {
    this.file.close();
  }
}
