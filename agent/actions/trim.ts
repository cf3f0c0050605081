/** Frees the middle of a log in place. No offset moves, so a process that is writing it notices nothing. */
import fs from 'node:fs';
import { indexesInto, indexesOf } from '../layouts/attempts.js';
import { isRotation } from '../layouts/file-names.js';
import { enterTask } from '../layouts/places.js';
import { isLog, openTaskFile } from '../layouts/task-files.js';
import { closing, type File, using } from '../linux/file.js';
import { isSameFile, statOf } from '../linux/stat.js';
import { check, codeOf, sys } from '../linux/sys.js';
import type { TaskSettings } from '../model/config.js';
import type { Range } from '../model/file.js';
import type { Measurement, TaskFile } from '../model/task.js';
import { keptRanges, LINE_SEARCH_BYTES, type Retain } from '../policy/kept-ranges.js';
import { sizeOf } from '../policy/limits.js';
import { divideLog } from '../policy/slices.js';

const BLOCK_BYTES = 4096;
/** Left on each side of a hole, so that truncating later finds the same line starts as it would have without it. */
const MARGIN_BYTES = 2 * LINE_SEARCH_BYTES;

/** Brings a running task under its limits as far as its logs allow. Returns the bytes freed, or that would be. */
export function trimToLimits(measured: Measurement, settings: TaskSettings, attempts: number, dryRun: boolean): number {
  const logs = measured.files.filter(isLog);
  const freed = new Map<TaskFile, number>();
  const total = (): number => [...freed.values()].reduce((sum, bytes) => sum + bytes, 0);
  const isOver = (): boolean => measured.sizeBytes - total() > settings.allFilesLimit * attempts;
  const punchAll = (keepBytes: number): void => {
    for (const log of logs) {
      const bytes = trimLog(log, measured, keeping(settings, keepBytes), dryRun);
      const before = freed.get(log) ?? 0;
      freed.set(log, dryRun ? Math.max(before, bytes) : before + bytes);
    }
  };

  punchAll(Math.min(settings.fileLimit, settings.allFilesLimit) / 2);
  const rotations = logs.filter((log) => isRotation(log.name)).sort((a, b) => a.stat.mtimeMs - b.stat.mtimeMs);
  for (const rotation of rotations) {
    if (isOver() && removeIfClosed(rotation, dryRun)) {
      freed.set(rotation, sizeOf(rotation.stat));
    }
  }
  const remaining = logs.filter((log) => sizeOf(log.stat) > (freed.get(log) ?? 0));
  if (isOver()) {
    punchAll(settings.allFilesLimit / 2 / remaining.length);
  }
  return total();
}

/** For a disk that is short of space: drops only what truncation would drop later, or half where that is nothing. */
export function trimForSpace(measured: Measurement, settings: TaskSettings, dryRun: boolean, device: number): number {
  return measured.files
    .filter((log) => log.stat.device === device)
    .reduce((freed, log) => {
      const retain = settings.retainSize === Infinity ? keeping(settings, sizeOf(log.stat) / 2) : settings;
      return freed + trimLog(log, measured, retain, dryRun);
    }, 0);
}

/** Punches out what is not to be kept of each of `shares`. Returns the bytes freed. */
export function punchOut(file: File, shares: Range[], retain: Retain, dryRun = false): number {
  let freed = 0;
  for (const share of shares) {
    const kept = keptRanges(file, share, retain);
    if (!kept) {
      continue;
    }
    const headEnd = Math.max(kept.head.end, share.start + retain.retainHead);
    const start = Math.ceil((headEnd + MARGIN_BYTES) / BLOCK_BYTES) * BLOCK_BYTES;
    const end = Math.floor((kept.tail.start - MARGIN_BYTES) / BLOCK_BYTES) * BLOCK_BYTES;
    const data = [...file.dataIn({ start, end })].reduce((sum, range) => sum + range.end - range.start, 0);
    if (data > 0 && !dryRun) {
      check(sys.punch(file.fd, start, end - start), 'punch a hole in a log');
    }
    freed += data;
  }
  return freed;
}

function trimLog(log: TaskFile, measured: Measurement, retain: Retain, dryRun: boolean): number {
  if (log.role !== 'log' || sizeOf(log.stat) <= retain.retainHead + retain.retainSize) {
    return 0;
  }
  const flags = dryRun ? fs.constants.O_RDONLY : fs.constants.O_RDWR;
  const trim = (file: File): number => {
    const { links, lengthBytes } = statOf(file.fd);
    return links > 1 ? 0 : punchOut(file, sharesOf(log, lengthBytes, measured), retain, dryRun);
  };
  try {
    return using(openTaskFile(log, flags), trim) ?? 0;
  } catch (error) {
    // A running a.out, an append-only file, or one under a lease, must not save the other logs from trimming.
    if (['ETXTBSY', 'EPERM', 'EACCES', 'EAGAIN'].includes(codeOf(error) ?? '')) {
      return 0;
    }
    throw error;
  }
}

/** A running task must not escape its limit by writing nonsense in its index. */
function sharesOf(log: TaskFile, lengthBytes: number, measured: Measurement): Range[] {
  try {
    return divideLog(log.name, lengthBytes, log.folder ? [] : indexesInto(log.place, indexesOf(measured)));
  } catch {
    return [{ start: 0, end: lengthBytes }];
  }
}

function keeping({ retainHead, retainSize }: Retain, mostBytes: number): Retain {
  const head = retainHead + retainSize <= mostBytes ? retainHead : Math.min(retainHead, Math.floor(mostBytes / 2));
  return { retainHead: head, retainSize: Math.max(1, Math.min(retainSize, Math.floor(mostBytes) - head)) };
}

function removeIfClosed(log: TaskFile, dryRun: boolean): boolean {
  return closing((closer) => {
    const dir = log.descriptor ? undefined : closer.add(enterTask(log.place, log.folder));
    const file = closer.add(dir?.openFile(log.name));
    if (!dir || !file || !isSameFile(log.stat, file.stat) || !file.takeLease()) {
      return false;
    }
    if (!dryRun) {
      dir.unlink(log.name);
    }
    return true;
  });
}
