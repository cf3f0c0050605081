/** Removes a finished task, and the parents that this empties. */
import fs from 'node:fs';
import path from 'node:path';
import { enterParent, enterTask, linkTarget } from '../layouts/places.js';
import { isLog, openTaskFile } from '../layouts/task-files.js';
import { Dir } from '../linux/dir.js';
import { closing, type File, using } from '../linux/file.js';
import { isUnchanged, statOf } from '../linux/stat.js';
import { walk } from '../linux/walk.js';
import type { FileStat } from '../model/file.js';
import type { Measurement, Place } from '../model/task.js';

const MAX_LEASES = 256;
const IS_ROOT = process.geteuid?.() === 0;

/**
 * Removes what `measured` found, except mount points. False if it stopped because the task has come back. A crash
 * leaves fewer files, none of them newer, so the next pass carries on.
 */
export function removeTask(measured: Measurement): boolean {
  return closing((closer) => {
    const leases = new Map<string, File>();
    const keyOf = ({ device, inode }: FileStat): string => `${device} ${inode}`;
    for (const log of measured.files.filter(isLog)) {
      const file = openTaskFile(log);
      if (!file) {
        continue;
      }
      const isKept = leases.size < MAX_LEASES;
      const isQuiet = (): boolean => file.takeLease() && isUnchanged(log.stat, statOf(file.fd));
      if (isKept) {
        leases.set(keyOf(log.stat), closer.add(file));
      }
      if (!(isKept ? isQuiet() : using(file, isQuiet))) {
        return false;
      }
    }
    const mayGo = (stat: FileStat, isOurs: boolean): boolean =>
      (isOurs || stat.mtimeMs <= measured.modifiedMs) && leases.get(keyOf(stat))?.holdsLease() !== false;
    // The first directory goes last: the others' indexes lead to it.
    return measured.parts.toReversed().every((place) => removePlace(place, mayGo));
  });
}

/** Removes a parent that has nothing left but attachments. False if it stays. */
export function removeParent(parent: Place): boolean {
  const { layout } = parent;
  const relative = path.join(parent.parent, parent.name);
  return closing((closer) => {
    const above = closer.add(enterParent(parent));
    const dir = closer.add(above?.enter(parent.name));
    if (!above || !dir) {
      return true;
    }
    if (layout.root.layout === 'plain' && !couldRecreate(dir.self(), above.self())) {
      return false;
    }
    const names: string[] = [];
    for (const { name } of dir.entries()) {
      if (layout.classify(relative, name) !== 'attachment') {
        return false;
      }
      names.push(name);
    }
    for (const name of names) {
      dir.unlink(name);
    }
    for (const local of layout.followLink ? layout.root.localDirs : []) {
      removeTwin(local, `userlogs/${relative}`);
    }
    return above.removeFolder(parent.name);
  });
}

function removePlace(place: Place, mayGo: (stat: FileStat, isOurs: boolean) => boolean): boolean {
  const { layout } = place;
  let stopped = false as boolean;
  using(enterTask(place), (top) => {
    if (!IS_ROOT && layout.ownsFolders) {
      top.unlock('.');
    }
    walk(top, {
      entry(dir, folder, name, stat) {
        if (stat.isMount) {
          return 'skip';
        }
        if (stat.type === 'directory') {
          if (!IS_ROOT && layout.ownsFolders) {
            dir.unlock(name);
          }
          return layout.ownsFolders ? undefined : 'skip';
        }
        const role = layout.roleOf(folder, name);
        if (!role) {
          return undefined;
        }
        stopped = !mayGo(stat, role === 'notice' || role === 'staged');
        if (stopped) {
          return 'stop';
        }
        dir.unlink(name);
        return undefined;
      },
      left: (dir, name) => dir.removeFolder(name),
    });
  });
  if (stopped) {
    return false;
  }

  const link = linkTarget(place);
  if (!link) {
    using(enterParent(place), (dir) => dir.removeFolder(place.name));
  } else if (removeTwin(link.base, link.path)) {
    using(enterParent(place), (dir) => dir.unlink(place.name));
  }
  return true;
}

/** Removes an empty directory on one of the scheduler's local disks. False if it is not empty. */
function removeTwin(local: string, relative: string): boolean {
  const remove = (dir: Dir): boolean => dir.removeFolder(path.basename(relative));
  if (!fs.existsSync(local)) {
    return true;
  }
  return using(Dir.open(local), (base) => using(base.enter(path.dirname(relative)), remove)) ?? true;
}

/** An operator may have made `alice/` for her in a root where she cannot make directories herself. */
function couldRecreate(folder: FileStat, above: FileStat): boolean {
  const isOpenToOthers = (stat: FileStat): boolean => (stat.mode & 0o022) !== 0;
  if (above.mode & 0o002) {
    return true;
  }
  return folder.uid === above.uid && (!isOpenToOthers(folder) || (folder.mode & 0o777) === (above.mode & 0o777));
}
