/** Opening `done`: its format's version, and the lock that lets one writer in at a time. */
import { setTimeout } from 'node:timers/promises';
import { joinLocation } from '../config/history-location.js';
import type { HistorySettings } from '../model/history-settings.js';
import { messageOf } from '../text/errors.js';
import { formatDuration } from '../text/format.js';
import { writeWhole } from './index-file.js';
import { exists, type Folder, StorageFailure } from './storage/folder.js';
import { createFolder, openFolder } from './storage/open.js';

const FORMAT_FILE = 'format';
const FORMAT = 'tasklogs-history 1';
const LOCK_WAIT_MS = 600_000;
const LOCAL_POLL_MS = 50;
const REMOTE_POLL_MS = 500;

/** All that reading needs of the settings. */
export type Archive = Pick<HistorySettings, 'done' | 'hdfs'>;

export interface Waiting {
  signal?: AbortSignal;
  /** Called once, if another process holds the archive. */
  onWait?(holder: string | undefined): void;
}

/** Undefined if nothing has been archived yet. */
export async function openArchive(archive: Archive, signal?: AbortSignal): Promise<Folder | undefined> {
  const done = await openFolder(archive.done, { hdfs: archive.hdfs, signal });
  try {
    await checkFormat(done);
    return done;
  } catch (error) {
    done?.[Symbol.dispose]();
    if (error instanceof StorageFailure) {
      throw error;
    }
    throw new Error(`${joinLocation(archive.done, FORMAT_FILE)}: ${messageOf(error)}`, { cause: error });
  }
}

export async function createArchive(archive: Archive, signal?: AbortSignal): Promise<Folder> {
  return (await openArchive(archive, signal)) ?? createFolder(archive.done, { hdfs: archive.hdfs, signal });
}

/** For the holder of the lock, before it changes anything. */
export async function stampFormat(done: Folder): Promise<void> {
  if (!(await exists(done, FORMAT_FILE))) {
    await writeWhole(done, FORMAT_FILE, `${FORMAT}\n`);
  }
}

export async function waitForLock(done: Folder, waiting: Waiting): Promise<AsyncDisposable> {
  const deadlineMs = performance.now() + LOCK_WAIT_MS;
  let lock = await done.tryLock();
  if (!lock) {
    waiting.onWait?.(await done.lockHolder());
  }
  while (!lock) {
    if (performance.now() > deadlineMs) {
      throw new Error(`another process has held the archive for ${formatDuration(LOCK_WAIT_MS)}; try again later`);
    }
    await setTimeout(done.isRemote ? REMOTE_POLL_MS : LOCAL_POLL_MS, undefined, { signal: waiting.signal });
    lock = await done.tryLock();
  }
  return lock;
}

async function checkFormat(done: Folder | undefined): Promise<void> {
  using file = await done?.open(FORMAT_FILE);
  const format = file ? (await file.read({ start: 0, end: 4096 })).toString().trim() : FORMAT;
  if (format !== FORMAT) {
    throw new Error(`it says ${JSON.stringify(format.slice(0, 40))}, and this version knows only "${FORMAT}"`);
  }
}
