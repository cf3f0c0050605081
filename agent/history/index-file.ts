/** Reading and writing an index, of any size, in little memory. */
import type { Pace } from '../linux/pace.js';
import { codeOf } from '../linux/sys.js';
import { formatLine, parseLine } from './index-line.js';
import type { Entry } from './job.js';
import { type Content, type Folder, isUnchanged, type StoredFile } from './storage/folder.js';

/** What a writer that is cut short leaves behind starts with this. */
export const TEMPORARY = 'temp-';
export const TEMP_INDEX = `${TEMPORARY}index`;
const NEWLINE = 0x0a;
/** Both are far longer than the longest line. */
export const LOCAL_READ_BYTES = 256 * 1024;
const REMOTE_READ_BYTES = 4 * 2 ** 20;

export interface Scan {
  pace: Pace;
  /** With this, lines that lack it may be left out, which is many times faster. */
  needle?: Buffer;
  /** For a caller that reads many local indexes, one at a time. A new buffer for each read costs more than the read. */
  scratch?: Buffer;
}

/** Visits the entries of an index. False if it is missing or proves damaged; the sound lines have been visited even so. */
export async function scanIndex(
  folder: Folder,
  name: string,
  scan: Scan,
  visit: (entry: Entry) => void,
): Promise<boolean> {
  using file = await folder.open(name);
  if (!file) {
    return false;
  }
  // A writer may replace or remove it meanwhile. A local file stays as it was opened, but HDFS reads by name.
  const isReplaced = async (): Promise<boolean> => !isUnchanged(file.status, await folder.status(name));
  const readBytes = folder.isRemote ? REMOTE_READ_BYTES : LOCAL_READ_BYTES;
  try {
    const isSound = await scanFile(file, readBytes, scan, visit);
    const mayBeSpliced = folder.isRemote && file.status.lengthBytes > readBytes;
    return isSound && !(mayBeSpliced && (await isReplaced()));
  } catch (error) {
    if (folder.isRemote && (codeOf(error) === 'ENOENT' || (await isReplaced()))) {
      return false;
    }
    throw error;
  }
}

async function scanFile(
  file: StoredFile,
  readBytes: number,
  scan: Scan,
  visit: (entry: Entry) => void,
): Promise<boolean> {
  const { lengthBytes } = file.status;
  let isSound = lengthBytes > 0;
  for (let start = 0; start < lengthBytes; ) {
    const bytes = await file.read({ start, end: Math.min(start + readBytes, lengthBytes) }, scan.scratch);
    const lines = bytes.subarray(0, bytes.lastIndexOf(NEWLINE) + 1);
    if (lines.length === 0) {
      return false;
    }
    if (!scanLines(lines, visit, scan.needle)) {
      isSound = false;
    }
    start += lines.length;
    await scan.pace.step();
  }
  return isSound;
}

function scanLines(lines: Buffer, visit: (entry: Entry) => void, needle?: Buffer): boolean {
  let isSound = true;
  // The first line is read whether or not it matches, so that a file of garbage does not pass for one of no matches.
  for (let start = 0; start < lines.length; ) {
    const end = lines.indexOf(NEWLINE, start);
    const entry = parseLine(lines.toString('utf8', start, end));
    if (entry) {
      visit(entry);
    } else {
      isSound = false;
    }
    const hit = needle ? lines.indexOf(needle, end + 1) : end;
    if (hit < 0) {
      break;
    }
    start = (needle ? lines.lastIndexOf(NEWLINE, hit) : end) + 1;
  }
  return isSound;
}

export function writeIndex(folder: Folder, name: string, entries: Entry[]): Promise<void> {
  return writeWhole(folder, name, formatIndex(entries));
}

export function formatIndex(entries: Entry[]): string {
  return entries.map(formatLine).join('');
}

/** The file appears under its name whole and synced, or not at all. */
export async function writeWhole(folder: Folder, name: string, text: string): Promise<void> {
  await writeDraft(folder, () => [Buffer.from(text)]);
  await publishDraft(folder, name);
}

export function writeDraft(folder: Folder, content: Content): Promise<void> {
  return folder.create(TEMP_INDEX, content);
}

export async function publishDraft(folder: Folder, name: string): Promise<void> {
  await folder.rename(TEMP_INDEX, name, { replace: true });
}
