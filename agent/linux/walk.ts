import type { FileStat } from '../model/file.js';
import { join } from '../model/task.js';
import type { Dir } from './dir.js';
import { isSameFile } from './stat.js';
import { codeOf } from './sys.js';

export interface Within {
  readonly dir: Dir;
  /** Its path from the top, cut short past `MAX_DEPTH`. */
  readonly folder: string;
  readonly depth: number;
}

export interface Visitor {
  /** Called for every entry. A subdirectory is entered unless this returns `skip`. */
  entry(within: Within, name: string, stat: FileStat): 'skip' | 'stop' | undefined;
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
    const within = { dir, folder: level.folder, depth: levels.length };
    levels.push(level);
    for (const batch of dir.batches()) {
      for (const { name } of batch) {
        const stat = dir.stat(name);
        const verdict = stat && visitor.entry(within, name, stat);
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
      const folder = levels.length > MAX_DEPTH ? level.folder : join(level.folder, name);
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
