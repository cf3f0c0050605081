import type { FileStat } from '../model/file.js';
import type { Dir } from './dir.js';
import { isSameFile } from './stat.js';
import { codeOf } from './sys.js';

export interface Visitor {
  /**
   * Called for every entry. `folder` is its directory's path from the top, cut short past `MAX_DEPTH`.
   * A subdirectory is entered unless this returns `skip`.
   */
  entry(dir: Dir, folder: string, name: string, stat: FileStat, depth: number): 'skip' | 'stop' | undefined;
  /** Called when everything in a subdirectory has been visited. */
  left?(dir: Dir, name: string): void;
}

export const MAX_DEPTH = 32;

interface Level {
  folder: string;
  name: string;
  stat: FileStat | undefined;
  pending: string[];
}

/**
 * Visits a tree of any depth with two descriptors and no recursion, never through a link or a mount point. It climbs
 * back by `..`, and stops if that is not where it came from.
 */
export function walk(top: Dir, visitor: Visitor): void {
  const levels: Level[] = [];
  let dir = top;
  const moveTo = (next: Dir): void => {
    if (dir !== top) {
      dir.close();
    }
    dir = next;
  };
  const visit = (level: Level): boolean => {
    const depth = levels.push(level) - 1;
    for (const batch of dir.batches()) {
      for (const { name } of batch) {
        const stat = dir.stat(name);
        const verdict = stat && visitor.entry(dir, level.folder, name, stat, depth);
        if (verdict === 'stop') {
          return false;
        }
        if (stat?.type === 'directory' && !stat.isMount && verdict !== 'skip') {
          level.pending.push(name);
        }
      }
    }
    return true;
  };

  try {
    if (!visit({ folder: '', name: '', stat: undefined, pending: [] })) {
      return;
    }
    for (let level = levels.at(-1); level; level = levels.at(-1)) {
      const name = level.pending.pop();
      if (name === undefined) {
        levels.pop();
        const parent = levels.at(-1);
        if (!parent) {
          return;
        }
        moveTo(parent.stat ? dir.up() : top);
        if (parent.stat && !isSameFile(parent.stat, dir.self())) {
          throw Object.assign(new Error('a directory moved while it was being read'), { code: 'EAGAIN' });
        }
        visitor.left?.(dir, level.name);
        continue;
      }
      const child = enterIfStillThere(dir, name);
      if (!child) {
        continue;
      }
      moveTo(child);
      const folder = levels.length > MAX_DEPTH ? level.folder : level.folder ? `${level.folder}/${name}` : name;
      if (!visit({ folder, name, stat: child.self(), pending: [] })) {
        return;
      }
    }
  } finally {
    moveTo(top);
  }
}

function enterIfStillThere(dir: Dir, name: string): Dir | undefined {
  try {
    return dir.enter(name);
  } catch (error) {
    if (['ELOOP', 'ENOTDIR', 'EXDEV'].includes(codeOf(error) ?? '')) {
      return undefined;
    }
    throw error;
  }
}
