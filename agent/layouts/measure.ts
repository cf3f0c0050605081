import type { Dir } from '../linux/dir.js';
import { using } from '../linux/file.js';
import { codeOf } from '../linux/sys.js';
import { MAX_DEPTH, walk } from '../linux/walk.js';
import type { FileStat } from '../model/file.js';
import type { Measurement, Part, Place } from '../model/task.js';
import { sizeOf } from '../policy/limits.js';
import { count } from '../text/format.js';
import { MAX_NOTICE_BYTES } from './file-names.js';
import { enterParent, enterTask, join, linkTarget } from './places.js';

const MAX_ENTRIES = 10_000;
const MAX_TRIES = 4;

/** What is in a task's directories. With `hurry` it stops at `MAX_ENTRIES`, and the totals are then too low. */
export function measure(places: Place[], hurry = false): Measurement {
  for (let tries = 1; ; tries++) {
    try {
      return measureOnce(places, hurry);
    } catch (error) {
      // The task has renamed one of its directories under us.
      if (codeOf(error) !== 'EAGAIN' || tries === MAX_TRIES) {
        throw error;
      }
    }
  }
}

function measureOnce(places: Place[], hurry: boolean): Measurement {
  const measured: Measurement = {
    parts: [],
    home: undefined,
    files: [],
    sizeBytes: 0,
    modifiedMs: 0,
    folders: [],
    mounts: [],
  };
  for (const place of places) {
    const dir = enterTask(place);
    if (dir) {
      using(dir, () => addDirectory(measured, place, dir, hurry));
    } else if (linkTarget(place)) {
      // Its disk was replaced, or a removal was interrupted. The link is all there is of the task.
      const link = using(enterParent(place), (parent) => parent.stat(place.name));
      if (link) {
        addPart(measured, place, link);
      }
    }
  }
  return measured;
}

function addPart(measured: Measurement, { layout, parent, name }: Place, stat: FileStat): Part {
  const allocatedBytes = layout.ownsFolders ? stat.allocatedBytes : 0;
  const part = { layout, parent, name, device: stat.device, allocatedBytes, inodes: Number(layout.ownsFolders) };
  measured.parts.push(part);
  measured.home ??= stat;
  return part;
}

function addDirectory(measured: Measurement, place: Place, dir: Dir, hurry: boolean): void {
  const { layout } = place;
  const part = addPart(measured, place, dir.self());
  let linked: Set<number> | undefined;
  let entries = 0;
  measured.folders.push({ place: part, folder: '' });
  walk(dir, {
    entry(_dir, folder, name, stat, depth) {
      const isFolder = stat.type === 'directory';
      if (++entries > MAX_ENTRIES) {
        measured.excess = `it has more than ${count(MAX_ENTRIES, 'file')}`;
      }
      if (depth > MAX_DEPTH) {
        measured.excess = `its directories are more than ${MAX_DEPTH} deep`;
      }
      const listed = entries <= MAX_ENTRIES && depth <= MAX_DEPTH;
      if (hurry && entries > MAX_ENTRIES) {
        return 'stop';
      }
      const role = isFolder ? undefined : layout.roleOf(folder, name);
      if (isFolder ? !layout.ownsFolders : !role) {
        return 'skip';
      }
      if (stat.isMount) {
        if (listed) {
          measured.mounts.push(join(folder, name));
        }
        return 'skip';
      }
      if (role && role !== 'notice' && role !== 'staged') {
        measured.modifiedMs = Math.max(measured.modifiedMs, stat.mtimeMs);
      }
      if (listed && isFolder) {
        measured.folders.push({ place: part, folder: join(folder, name) });
      }
      // However many other files a task makes, its logs stay in view.
      if (role && (listed || (role === 'log' && depth <= MAX_DEPTH && measured.files.length < 2 * MAX_ENTRIES))) {
        measured.files.push({ place: part, folder, name, role: stat.type === 'file' ? role : 'other', stat });
      }
      if (!isFolder && stat.links > 1) {
        linked ??= new Set();
        if (linked.has(stat.inode)) {
          return undefined;
        }
        if (listed) {
          linked.add(stat.inode);
        }
      }
      part.allocatedBytes += stat.allocatedBytes;
      part.inodes++;
      // Our own warning must not be what takes a task past its limit.
      if (!isFolder) {
        measured.sizeBytes += Math.max(0, sizeOf(stat) - (role === 'notice' ? MAX_NOTICE_BYTES : 0));
      }
      return undefined;
    },
  });
  if (hurry && entries > MAX_ENTRIES) {
    addOutputs(measured, part, dir);
  }
}

function addOutputs(measured: Measurement, part: Part, dir: Dir): void {
  for (const name of ['stdout', 'stderr', 'syslog']) {
    const stat = dir.stat(name);
    const known = measured.files.some((file) => file.place === part && !file.folder && file.name === name);
    if (stat?.type !== 'file' || known || part.layout.roleOf('', name) !== 'log') {
      continue;
    }
    measured.files.push({ place: part, folder: '', name, role: 'log', stat });
    measured.sizeBytes += sizeOf(stat);
  }
}
