/**
 * Makes a log and its indexes change together or not at all. New files are staged beside the old ones, a commit record
 * names them, and one exchange of two names is the moment of change. `settle` does the rest, now or after a crash.
 */
import { INDEX_NAMES } from '../layouts/attempts.js';
import { STAGED } from '../layouts/file-names.js';
import { enterTask } from '../layouts/places.js';
import type { Dir } from '../linux/dir.js';
import { closing, using } from '../linux/file.js';
import { codeOf, sys } from '../linux/sys.js';
import type { FileStat } from '../model/file.js';
import type { Place, TaskFile } from '../model/task.js';

/** Inode, length and mtime. */
type Stamp = string;

export interface Commit {
  log: string;
  original: Stamp;
  staged: Stamp;
  indexes: { attempt: string; name: string; original: Stamp }[];
}

const MAX_COMMIT_BYTES = 2 * 2 ** 20;

export function stampOf(stat: FileStat | undefined): Stamp {
  return stat ? `${stat.inode} ${stat.lengthBytes} ${stat.mtimeMs}` : '';
}

export function writeCommit(dir: Dir, commit: Commit): void {
  using(dir.create(STAGED.commit), (file) => {
    sys.write(file.fd, Buffer.from(JSON.stringify(commit)), 0);
    sys.sync(file.fd);
  });
  dir.sync();
}

/** Finishes or undoes whatever an interrupted pass left among a task's files. */
export function recover(files: TaskFile[], places: Place[]): void {
  const staged = files.filter((file) => file.role === 'staged');
  for (const file of staged) {
    if (file.name === STAGED.commit) {
      using(enterTask(file.place, file.folder), (dir) => settle(dir, places));
    }
  }
  for (const file of staged) {
    using(enterTask(file.place, file.folder), (dir) => dir.unlink(file.name));
  }
}

/** True if the new log is the one that stays. A crash at any line here is mended by running it again. */
export function settle(dir: Dir, places: Place[]): boolean {
  const commit = readCommit(dir);
  const stays = commit !== undefined && keepNewLog(dir, commit, places);
  // An index may be on another disk. The old log must not come back after a power cut that its new offsets survive.
  if (stays && commit.indexes.length > 0) {
    dir.sync();
  }
  for (const { attempt, name, original } of commit?.indexes ?? []) {
    inAttempt(places, attempt, (home) => {
      const staged = STAGED.indexPrefix + name;
      if (!stays || stampOf(home.stat(name)) !== original || !home.stat(staged)) {
        return home.unlink(staged);
      }
      home.rename(staged, name, 'replace');
      home.sync();
    });
  }
  dir.unlink(STAGED.log);
  dir.unlink(STAGED.commit);
  return stays;
}

function keepNewLog(dir: Dir, commit: Commit, places: Place[]): boolean {
  const isFile = (stamp: Stamp, stat: FileStat | undefined): boolean => stamp.startsWith(`${stat?.inode ?? ''} `);
  const displaced = dir.stat(STAGED.log);
  // Either the exchange never happened, or the old log has been dealt with already.
  if (!isFile(commit.original, displaced)) {
    return isFile(commit.staged, dir.stat(commit.log));
  }

  return closing((closer) => {
    const isStill = (name: string, stamp: Stamp): boolean =>
      closer.add(dir.openFile(name))?.takeLease() === true && stampOf(dir.stat(name)) === stamp;
    const oldIsStill = isStill(STAGED.log, commit.original);
    const indexesAreStill = commit.indexes.every(({ attempt, name, original }) =>
      inAttempt(places, attempt, (home) => stampOf(home.stat(name)) === original),
    );
    if (!(oldIsStill && indexesAreStill) && isStill(commit.log, commit.staged)) {
      // The task came back and found the old file. Give it its name again.
      dir.rename(STAGED.log, commit.log, 'exchange');
      dir.sync();
      if (isStill(STAGED.log, commit.staged)) {
        return false;
      }
      dir.rename(STAGED.log, `${commit.log}.recovered-${dir.stat(STAGED.log)?.inode ?? 0}`, 'keep');
      return false;
    }
    if (oldIsStill) {
      dir.unlink(STAGED.log);
    }
    // Both files have been written to since. Neither may go.
    else {
      dir.rename(STAGED.log, `${commit.log}.recovered-${displaced?.inode ?? 0}`, 'keep');
    }
    return isFile(commit.staged, dir.stat(commit.log));
  });
}

function inAttempt<Result>(places: Place[], attempt: string, use: (dir: Dir) => Result): Result | undefined {
  const place = places.find(({ name }) => name === attempt);
  return using(place && enterTask(place), use);
}

/** Undefined for a record that is cut short, or that the task wrote itself. */
function readCommit(dir: Dir): Commit | undefined {
  try {
    const file = dir.readFile(STAGED.commit, MAX_COMMIT_BYTES);
    if (!file || file.stat.uid !== process.geteuid?.() || file.stat.links !== 1) {
      return undefined;
    }
    const commit = JSON.parse(file.bytes.toString()) as Commit;
    const isSound =
      /^[^/]+$/.test(commit.log) &&
      [commit.log, commit.original, commit.staged].every((field) => typeof field === 'string') &&
      commit.indexes.every(({ name }) => INDEX_NAMES.includes(name));
    return isSound ? commit : undefined;
  } catch (error) {
    // A record that exists but cannot be read now may be readable later.
    if (codeOf(error)) {
      throw error;
    }
    return undefined;
  }
}
