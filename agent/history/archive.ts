/** Opening `done`: its format's version, and the lock that lets one writer in at a time. */
import path from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Dir } from '../linux/dir.js';
import { using } from '../linux/file.js';
import { lockHolder, tryLock } from '../linux/lock.js';
import { codeOf } from '../linux/sys.js';
import { messageOf } from '../text/errors.js';
import { formatDuration } from '../text/format.js';
import { writeWhole } from './index-file.js';

const FORMAT_FILE = 'format';
const FORMAT = 'tasklogs-history 1';
const LOCK_WAIT_MS = 600_000;
const LOCK_POLL_MS = 50;

export interface Waiting {
  signal?: AbortSignal;
  /** Called once, if another process holds the archive. */
  onWait?(holder: number | undefined): void;
}

/** Undefined if nothing has been archived yet. */
export function openArchive(donePath: string): Dir | undefined {
  const done = openIfPresent(donePath);
  try {
    const format = done?.readFile(FORMAT_FILE, 4096)?.bytes.toString().trim() ?? FORMAT;
    if (format === FORMAT) {
      return done;
    }
    throw new Error(`it says ${JSON.stringify(format.slice(0, 40))}, and this version knows only "${FORMAT}"`);
  } catch (error) {
    done?.close();
    throw new Error(`${path.join(donePath, FORMAT_FILE)}: ${messageOf(error)}`, { cause: error });
  }
}

export function createArchive(donePath: string): Dir {
  return openArchive(donePath) ?? makePath(donePath);
}

/** For the holder of the lock, before it changes anything. */
export function stampFormat(done: Dir): void {
  if (!done.stat(FORMAT_FILE)) {
    writeWhole(done, FORMAT_FILE, `${FORMAT}\n`);
  }
}

/** The lock lasts until `done` is closed. */
export async function waitForLock(done: Dir, waiting: Waiting): Promise<void> {
  if (tryLock(done)) {
    return;
  }
  waiting.onWait?.(lockHolder(done));
  for (const deadlineMs = performance.now() + LOCK_WAIT_MS; performance.now() < deadlineMs; ) {
    await setTimeout(LOCK_POLL_MS, undefined, { signal: waiting.signal });
    if (tryLock(done)) {
      return;
    }
  }
  throw new Error(`another process has held the archive for ${formatDuration(LOCK_WAIT_MS)}; try again later`);
}

function openIfPresent(directory: string): Dir | undefined {
  try {
    return Dir.open(directory);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') {
      return undefined;
    }
    throw error;
  }
}

function makePath(directory: string): Dir {
  const parent = path.dirname(directory);
  using(openIfPresent(parent) ?? makePath(parent), (dir) => dir.makeFolder(path.basename(directory), 0o755));
  return Dir.open(directory);
}
