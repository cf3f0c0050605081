/** Finds jobs' files outside the archive, and decides which jobs are ready to move in. */
import path from 'node:path';
import { Dir } from '../linux/dir.js';
import { holding, using } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import { isSameFile } from '../linux/stat.js';
import type { FileStat } from '../model/file.js';
import { messageOf } from '../text/errors.js';
import { claimsInContent } from './content.js';
import { describeJob, readClaims } from './describe.js';
import { claimsInName, isHistory, keyOf, parseFileName } from './file-names.js';
import { type Claims, type Entry, isJob } from './job.js';
import { DAY_MS } from './layout.js';
import { unrenamed } from './read.js';
import { hasWriter, StillWritten } from './transfer.js';

/** A history with no final record is taken for abandoned once it has had no writer and no change for this long. */
const ABANDONED_AFTER_MS = 7 * DAY_MS;

export interface Source {
  /** Named by the operator, so it may go through links. Nothing below it may. */
  root: string;
  /** How many levels of subdirectories to look in. */
  depth: number;
  /** Only these files, with the rest of their jobs'. */
  only?: Set<string>;
}

export interface Folder {
  root: string;
  relative: string;
}

/** One job's files in one folder. */
export interface Group {
  folder: Folder;
  key: string;
  names: string[];
}

/** Files that stay where they are, and why. */
export interface Left {
  kind: 'unrecognised' | 'running' | 'conflict' | 'failed';
  path: string;
  reason: string;
  files: number;
}

interface Listing {
  /** The archive, which may be inside a source. */
  done: FileStat | undefined;
  pace: Pace;
  leave(left: Left): void;
}

export async function findGroups(source: Source, listing: Listing): Promise<Group[]> {
  const found: Group[] = [];
  const pending = [{ relative: '', depth: source.depth }];
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { relative, depth } = next;
    const folder = { root: source.root, relative };
    const descend = (name: string): boolean =>
      depth > 0 && pending.push({ relative: path.join(relative, name), depth: depth - 1 }) > 0;
    try {
      await holding(openFolder(folder), async (dir) => {
        if (isSameFile(dir.self(), listing.done)) {
          return;
        }
        for (const group of await listFolder(dir, folder, source.only, descend, listing)) {
          found.push(group);
        }
      });
    } catch (error) {
      listing.pace.signal?.throwIfAborted();
      listing.leave({ kind: 'failed', path: pathIn(folder), reason: messageOf(error), files: 1 });
    }
  }
  return found;
}

async function listFolder(
  dir: Dir,
  folder: Folder,
  only: Set<string> | undefined,
  descend: (name: string) => boolean,
  listing: Listing,
): Promise<Iterable<Group>> {
  const groups = new Map<string, Group>();
  const keys = only && new Set([...only].map(keyOf));
  for (const batch of dir.batches()) {
    for (const { name, type: listed } of batch) {
      if (keys && !keys.has(keyOf(name))) {
        continue;
      }
      const type = listed === 'unknown' ? dir.stat(name)?.type : listed;
      const parsed = parseFileName(name);
      const leave = (kind: Left['kind'], reason: string): void =>
        listing.leave({ kind, path: pathIn(folder, name), reason, files: 1 });
      if (type === 'directory') {
        if (!descend(name)) {
          leave('unrecognised', 'it is too deep to look in');
        }
      } else if (type !== 'file') {
        leave('unrecognised', 'it is not a regular file');
      } else if (!parsed) {
        leave('unrecognised', 'it is not named like a job history file');
      } else if (parsed.kind === 'temporary') {
        leave('running', 'Hadoop has not given it its final name');
      } else {
        const names = groups.get(parsed.key)?.names.concat(name) ?? [name];
        groups.set(parsed.key, { folder, key: parsed.key, names });
      }
    }
    await listing.pace.step();
  }
  return groups.values();
}

/**
 * The job's entries, in the order in which to move them: the history makes the job visible, so its companions go
 * before it, and any lesser history after it. Throws `StillWritten` for a job that may be running.
 */
export function examine(dir: Dir, names: string[], nowMs: number): Entry[] {
  const histories = names.filter(isHistory);
  const entries = describeJob(dir, names.map(unrenamed), readIfIdle);
  const isRecent = (name: string): boolean => (dir.stat(name)?.mtimeMs ?? nowMs) > nowMs - ABANDONED_AFTER_MS;
  if (entries.find(isJob)?.facts.status === 'UNKNOWN' && histories.some(isRecent)) {
    throw new StillWritten('its history has no final record, and changed in the last 7 days');
  }
  const rank = (entry: Entry): number => (entry.facts ? 1 : histories.includes(entry.original) ? 2 : 0);
  return entries.sort((a, b) => rank(a) - rank(b));
}

/** A history with a status in its name was written under another, so it is whole whoever has it open. */
function readIfIdle(dir: Dir, name: string): Claims {
  const parsed = parseFileName(name);
  if (parsed && claimsInName(parsed).status) {
    return readClaims(dir, name);
  }
  const claims = using(dir.openFile(name), (file) => {
    if (hasWriter(file)) {
      throw new StillWritten();
    }
    return claimsInContent(file);
  });
  return claims ?? {};
}

export function pathIn(folder: Folder, name = ''): string {
  return path.join(folder.root, folder.relative, name);
}

function openFolder({ root, relative }: Folder): Dir | undefined {
  return using(Dir.open(root), (top) => top.enter(relative));
}

/** Keeps only the last folder open, as a tree may have more folders than a process has descriptors. */
export class FolderHandle {
  private last: { folder: Folder; dir: Dir } | undefined;

  open(folder: Folder): Dir {
    if (this.last?.folder === folder) {
      return this.last.dir;
    }
    this.close();
    const dir = openFolder(folder);
    if (!dir) {
      throw new Error('its directory is no longer there');
    }
    this.last = { folder, dir };
    return dir;
  }

  close(): void {
    this.last?.dir.close();
    this.last = undefined;
  }
}
