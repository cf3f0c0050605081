/** Takes one job's files into a subdirectory: by renaming, or by copying when asked to or across filesystems. */
import type { Dir } from '../linux/dir.js';
import { Closer, type File, holding } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import { isUnchanged } from '../linux/stat.js';
import { check, codeOf, sys } from '../linux/sys.js';

export const TEMP_COPY = 'temp-copy';
const STEP_BYTES = 2 ** 20;

export interface Move {
  from: Dir;
  name: string;
  keepSource: boolean;
}

/** A file has a writer, or changed while it was being read. */
export class StillWritten extends Error {}

/**
 * All of the files arrive, in order, or a failure puts back those that had. Returns the step that removes the sources
 * of copies, which is apart because the job is archived whether or not that succeeds.
 */
export async function transfer(moves: Move[], to: Dir, pace: Pace): Promise<() => void> {
  const undo: (() => void)[] = [];
  const copied: { move: Move; source: File }[] = [];
  try {
    for (const move of moves) {
      const { from, name, keepSource } = move;
      if (!keepSource && renameAcross(from, name, to)) {
        undo.unshift(() => to.rename(name, name, 'keep', from));
        continue;
      }
      const source = await copy(from, name, to, pace);
      undo.unshift(() => to.unlink(name));
      if (!keepSource) {
        copied.push({ move, source });
      }
    }
  } catch (error) {
    for (const step of undo) {
      step();
    }
    throw error;
  }
  return () => {
    if (copied.length > 0) {
      to.sync();
    }
    for (const { move, source } of copied) {
      removeUnchanged(move.from, move.name, source);
    }
  };
}

export function removeUnchanged(dir: Dir, name: string, asRead: Pick<File, 'stat'>): void {
  if (!isUnchanged(asRead.stat, dir.stat(name))) {
    throw new Error(`${name} changed after it was read`);
  }
  dir.unlink(name);
}

/** False also where the kernel will not say: for another user's file unless we are root, and on NFS. */
export function hasWriter(file: File): boolean {
  try {
    return !file.takeLease();
  } catch (error) {
    if (codeOf(error) === 'EACCES' || codeOf(error) === 'EINVAL') {
      return false;
    }
    throw error;
  }
}

/** The source as it was read, if the two files hold the same bytes. */
export async function readIfSame(
  from: Dir,
  name: string,
  archive: Dir,
  stored: string,
  pace: Pace,
): Promise<Pick<File, 'stat'> | undefined> {
  const closer = new Closer();
  try {
    const [source, twin] = [closer.add(from.openFile(name)), closer.add(archive.openFile(stored))];
    if (!source || !twin) {
      return undefined;
    }
    if (hasWriter(source)) {
      throw new StillWritten();
    }
    const { lengthBytes, links } = source.stat;
    // Through a bind mount, a source can be the archive's only copy.
    if (links === 1 && isUnchanged(source.stat, twin.stat)) {
      throw new Error(`${name} is the archive's own file`);
    }
    if (lengthBytes !== twin.stat.lengthBytes) {
      return undefined;
    }
    for (let start = 0; start < lengthBytes; start += STEP_BYTES) {
      const range = { start, end: Math.min(start + STEP_BYTES, lengthBytes) };
      if (!source.read(range).equals(twin.read(range))) {
        return undefined;
      }
      await pace.step();
    }
    return source;
  } finally {
    closer.close();
  }
}

/** False if the two are on different filesystems. */
function renameAcross(from: Dir, name: string, to: Dir): boolean {
  try {
    from.rename(name, name, 'keep', to);
    return true;
  } catch (error) {
    if (codeOf(error) === 'EXDEV') {
      return false;
    }
    throw error;
  }
}

async function copy(from: Dir, name: string, to: Dir, pace: Pace): Promise<File> {
  const copied = await holding(from.openFile(name), async (source) => {
    if (hasWriter(source)) {
      throw new StillWritten();
    }
    const target = to.create(TEMP_COPY);
    try {
      const { lengthBytes } = source.stat;
      for (let start = 0; start < lengthBytes; start += STEP_BYTES) {
        source.copyTo(target, { start, end: Math.min(start + STEP_BYTES, lengthBytes) }, start);
        await pace.step();
      }
      sys.setLength(target.fd, lengthBytes);
      keepAccess(source, target);
      check(sys.setMtime(target.fd, source.mtimeNs()), 'set the time of', name);
      sys.sync(target.fd);
      if (!isUnchanged(source.stat, from.stat(name))) {
        throw new StillWritten();
      }
      to.rename(TEMP_COPY, name, 'keep');
      return source;
    } catch (error) {
      to.unlink(TEMP_COPY);
      throw error;
    } finally {
      target.close();
    }
  });
  if (!copied) {
    throw new Error(`${name} is no longer there`);
  }
  return copied;
}

function keepAccess(source: File, target: File): void {
  try {
    target.takeAccessFrom(source);
  } catch (error) {
    // Only root may give a file away. Anyone else gets a copy of their own, as from `cp -p`.
    if (codeOf(error) !== 'EPERM' || process.geteuid?.() === 0) {
      throw error;
    }
    sys.setMode(target.fd, source.stat.mode & 0o777);
  }
}
