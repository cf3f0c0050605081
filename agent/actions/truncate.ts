/** Rewrites a finished log as its kept ranges, and corrects the indexes that point into it. */
import fs from 'node:fs';
import { STAGED } from '../layouts/file-names.js';
import { enterTask } from '../layouts/places.js';
import { openTaskFile } from '../layouts/task-files.js';
import type { Dir } from '../linux/dir.js';
import { closing, type File, using } from '../linux/file.js';
import { isUnchanged, statOf } from '../linux/stat.js';
import { check, codeOf, sys } from '../linux/sys.js';
import type { LogIndex } from '../model/layout.js';
import type { Place, TaskFile } from '../model/task.js';
import { type CutPlan, planCut } from '../policy/cut-plan.js';
import type { Retain } from '../policy/kept-ranges.js';
import { divideLog } from '../policy/slices.js';
import { settle, stampOf, writeCommit } from './commit.js';
import { punchOut } from './trim.js';

export interface Cut {
  log: TaskFile;
  /** Those that point into the log's directory. */
  indexes: LogIndex[];
  /** All of the task's directories. */
  places: Place[];
  retain: Retain;
}

/** What was done, or would be. Undefined if the log has changed or has a writer: the task has come back. */
export function truncateLog(cut: Cut, dryRun: boolean): CutPlan | undefined {
  try {
    return attempt(cut, dryRun);
  } catch (error) {
    if (codeOf(error) !== 'ENOSPC' && codeOf(error) !== 'EDQUOT') {
      throw error;
    }
    // Our own lease is gone by now: opening for writing under it would block.
    return makeRoom(cut) ? attempt(cut, dryRun) : undefined;
  }
}

function attempt({ log, indexes, places, retain }: Cut, dryRun: boolean): CutPlan | undefined {
  return closing((closer) => {
    const dir = closer.add(enterTask(log.place, log.folder));
    const old = closer.add(dir?.openFile(log.name));
    // From here on a writer that opens the log waits for us, and we can tell that it does.
    if (!dir || !old?.takeLease() || !isIntact(log, old)) {
      return undefined;
    }
    const plan = planCut(old, log.name, log.stat.lengthBytes, indexes, retain);
    if (dryRun || (!plan.shortens && plan.indexes.length === 0)) {
      return plan;
    }

    let committed = false;
    try {
      if (plan.shortens) {
        stageLog(dir, old, plan);
      }
      if (!plan.indexes.every(({ index, bytes }) => stageIndex(index, bytes))) {
        return undefined;
      }
      if (!plan.shortens) {
        return plan.indexes.every(({ index }) => old.holdsLease() && replaceIndex(index)) ? plan : undefined;
      }

      const staged = closer.add(dir.openFile(STAGED.log));
      if (!staged?.takeLease()) {
        return undefined;
      }
      writeCommit(dir, {
        log: log.name,
        original: stampOf(log.stat),
        staged: stampOf(staged.stat),
        indexes: plan.indexes.map(({ index }) => ({
          attempt: index.place.name,
          name: index.name,
          original: stampOf(index.stat),
        })),
      });
      if (!old.holdsLease() || !isUnchanged(log.stat, dir.stat(log.name))) {
        return undefined;
      }
      dir.rename(STAGED.log, log.name, 'exchange');
      committed = true;
      dir.sync();
      return settle(dir, places) ? plan : undefined;
    } finally {
      if (!committed) {
        discard(dir, plan);
      }
    }
  });
}

function isIntact(log: TaskFile, file: File): boolean {
  const now = statOf(file.fd);
  return now.links === 1 && isUnchanged(log.stat, now);
}

function stageLog(dir: Dir, old: File, plan: CutPlan): void {
  using(dir.create(STAGED.log), (staged) => {
    for (const { position, from } of plan.pieces) {
      if (typeof from === 'string') {
        sys.write(staged.fd, Buffer.from(from), position);
      } else {
        old.copyTo(staged, from, position);
      }
    }
    sys.setLength(staged.fd, plan.lengthBytes);
    finishLike(staged, old);
  });
}

function stageIndex(index: LogIndex, bytes: Buffer): boolean {
  return closing((closer) => {
    const dir = closer.add(enterTask(index.place));
    const old = closer.add(dir?.openFile(index.name));
    if (!dir || !old || !isUnchanged(index.stat, old.stat)) {
      return false;
    }
    const staged = closer.add(dir.create(STAGED.indexPrefix + index.name));
    sys.write(staged.fd, bytes, 0);
    finishLike(staged, old);
    dir.sync();
    return true;
  });
}

/** With the log itself unchanged, each index is right on its own, before and after. */
function replaceIndex(index: LogIndex): boolean {
  const replace = (dir: Dir): boolean => {
    if (!isUnchanged(index.stat, dir.stat(index.name))) {
      return false;
    }
    dir.rename(STAGED.indexPrefix + index.name, index.name, 'replace');
    return true;
  };
  return using(enterTask(index.place), replace) ?? false;
}

/** Without the sync, XFS can leave the file empty after a power cut. */
function finishLike(staged: File, old: File): void {
  check(sys.setMtime(staged.fd, old.mtimeNs()), 'set the time of a file');
  staged.takeAccessFrom(old);
  sys.sync(staged.fd);
}

function discard(dir: Dir, plan: CutPlan): void {
  for (const { index } of plan.indexes) {
    using(enterTask(index.place), (home) => home.unlink(STAGED.indexPrefix + index.name));
  }
  if (!plan.shortens) {
    return;
  }
  dir.unlink(STAGED.log);
  dir.unlink(STAGED.commit);
}

/** A trimmed log that awaits its copy is a valid state: it has all that is to be kept, at the same offsets. */
function makeRoom({ log, indexes, retain }: Cut): boolean {
  const trim = (file: File): boolean => {
    if (!isIntact(log, file)) {
      return false;
    }
    const mtimeNs = file.mtimeNs();
    punchOut(file, divideLog(log.name, log.stat.lengthBytes, indexes), retain);
    if (statOf(file.fd).lengthBytes !== log.stat.lengthBytes) {
      return false;
    }
    check(sys.setMtime(file.fd, mtimeNs), 'set the time of a file');
    // Some filesystems hand freed blocks out again only once the change is on disk.
    sys.sync(file.fd);
    return true;
  };
  return using(openTaskFile(log, fs.constants.O_RDWR), trim) ?? false;
}
