/** What is on disk for a task: a directory with all that is in it, or files in a directory that tasks share. */
import { MAX_NOTICE_BYTES } from '../layouts/file-names.js';
import { deviceOf, enterParent, enterTask, linkTarget, rootOf } from '../layouts/places.js';
import type { Dir } from '../linux/dir.js';
import { codeOf } from '../linux/sys.js';
import { MAX_DEPTH, walk } from '../linux/walk.js';
import type { FileStat } from '../model/file.js';
import type { Measurement, NamedRole, Part, Place, TaskFile } from '../model/measurement.js';
import { join } from '../model/task.js';
import { chargeFor } from '../policy/sizes.js';
import { count } from '../text/format.js';
import { isRotated } from '../text/rotations.js';
import { admitLogs } from './logs.js';

const MAX_ENTRIES = 10_000;
const MAX_TRIES = 4;

export interface MeasureOptions {
  /** It stops at `MAX_ENTRIES`, and the totals are then too low. */
  readonly capped?: boolean;
  /** The files that have been seen to be logs. */
  readonly logs?: readonly string[];
}

export function measure(places: readonly Place[], options: MeasureOptions = {}): Measurement {
  for (let tries = 1; ; tries++) {
    try {
      return measureOnce(places, options);
    } catch (error) {
      // The task has renamed one of its directories under us.
      if (codeOf(error) !== 'EAGAIN' || tries === MAX_TRIES) {
        throw error;
      }
    }
  }
}

export function emptyMeasurement(): Measurement {
  return { parts: [], home: undefined, files: [], sizeBytes: 0, modifiedMs: 0, folders: [], mounts: [] };
}

export function addPart(measured: Measurement, place: Place): Part {
  const { layout, parent, name, files } = place;
  const part = { layout, parent, name, files, device: deviceOf(place), allocatedBytes: 0, inodes: 0 };
  measured.parts.push(part);
  return part;
}

function measureOnce(places: readonly Place[], { capped = false, logs = [] }: MeasureOptions): Measurement {
  const measured = emptyMeasurement();
  for (const place of places) {
    if (place.layout.shape === 'files') {
      addFiles(measured, place, capped);
      continue;
    }
    using dir = enterTask(place);
    if (dir) {
      addDirectory(measured, place, dir, capped);
    } else if (linkTarget(place)) {
      // Its disk was replaced, or a removal was interrupted. The link is all there is of the task.
      using parent = enterParent(place);
      const link = parent?.stat(place.name);
      if (link) {
        addHome(measured, place, link);
      }
    }
  }
  admitLogs(measured, logs);
  return measured;
}

function addHome(measured: Measurement, place: Place, stat: FileStat): Part {
  const part = addPart(measured, place);
  measured.home ??= stat;
  if (place.layout.shape === 'directory') {
    part.allocatedBytes = stat.allocatedBytes;
    part.inodes = 1;
  }
  return part;
}

function addFiles(measured: Measurement, place: Place, capped: boolean): void {
  using folder = place.parent ? enterTask(place) : undefined;
  const dir = place.parent ? folder : rootOf(place.layout);
  // In a sticky directory anyone can add a file with a task's name. That must not take its owner past a limit.
  const bytesByOwner = new Map<number, number>();
  const names = place.files ?? [];
  measured.overflow = overflowAt(Math.min(names.length, MAX_ENTRIES + 1), 0);
  for (const name of capped && measured.overflow ? newestLooking(names) : names) {
    const stat = dir?.stat(name);
    const role = place.layout.roleOf('', name);
    if (stat?.type !== 'file' || stat.isMount || !role) {
      continue;
    }
    const part = measured.parts[0] ?? addPart(measured, place);
    measured.files.push(fileOf({ place: part, folder: '', name, stat }, role));
    part.allocatedBytes += stat.allocatedBytes;
    part.inodes++;
    if (role !== 'staged') {
      measured.modifiedMs = Math.max(measured.modifiedMs, stat.mtimeMs);
      bytesByOwner.set(stat.uid, (bytesByOwner.get(stat.uid) ?? 0) + chargeFor(stat));
    }
    if (!measured.home || stat.birthMs < measured.home.birthMs) {
      measured.home = stat;
    }
  }
  measured.sizeBytes = Math.max(0, ...bytesByOwner.values());
}

/** The logs that are being written come before their rotations. */
function newestLooking(names: readonly string[]): string[] {
  return [...names.filter((name) => !isRotated(name)), ...names.filter(isRotated)].slice(0, MAX_ENTRIES);
}

function addDirectory(measured: Measurement, place: Place, dir: Dir, capped: boolean): void {
  const { layout } = place;
  const part = addHome(measured, place, dir.self());
  let linked: Set<number> | undefined;
  let entries = 0;
  measured.folders.push({ place: part, folder: '' });
  walk(dir, {
    entry({ folder, depth }, name, stat) {
      entries++;
      measured.overflow = overflowAt(entries, depth) ?? measured.overflow;
      if (capped && entries > MAX_ENTRIES) {
        return 'stop';
      }
      const isListed = entries <= MAX_ENTRIES && depth <= MAX_DEPTH;
      const isFolder = stat.type === 'directory';
      const role = isFolder ? undefined : layout.roleOf(folder, name);
      if (isFolder ? layout.shape !== 'directory' : !role) {
        return 'skip';
      }
      if (stat.isMount) {
        if (isListed) {
          measured.mounts.push(join(folder, name));
        }
        return 'skip';
      }
      if (role && role !== 'notice' && role !== 'staged') {
        measured.modifiedMs = Math.max(measured.modifiedMs, stat.mtimeMs);
      }
      if (isListed && isFolder) {
        measured.folders.push({ place: part, folder: join(folder, name) });
      }
      // However many other files a task makes, its logs stay in view.
      const staysInView = role === 'log' && depth <= MAX_DEPTH && measured.files.length < 2 * MAX_ENTRIES;
      if (role && (isListed || staysInView)) {
        measured.files.push(fileOf({ place: part, folder, name, stat }, role));
      }
      if (!isFolder && stat.links > 1) {
        linked ??= new Set();
        if (linked.has(stat.inode)) {
          return undefined;
        }
        if (isListed) {
          linked.add(stat.inode);
        }
      }
      part.allocatedBytes += stat.allocatedBytes;
      part.inodes++;
      // Our own warning must not be what takes a task past its limit.
      const freeOfCharge = role === 'notice' ? MAX_NOTICE_BYTES : 0;
      measured.sizeBytes += isFolder ? 0 : Math.max(0, chargeFor(stat) - freeOfCharge);
      return undefined;
    },
  });
  if (capped && entries > MAX_ENTRIES) {
    addUsualOutputs(measured, part, dir);
  }
}

function overflowAt(entries: number, depth: number): string | undefined {
  if (depth > MAX_DEPTH) {
    return `its directories are more than ${MAX_DEPTH} deep`;
  }
  return entries === MAX_ENTRIES + 1 ? `it has more than ${count(MAX_ENTRIES, 'file')}` : undefined;
}

function addUsualOutputs(measured: Measurement, part: Part, dir: Dir): void {
  for (const name of ['stdout', 'stderr', 'syslog']) {
    const stat = dir.stat(name);
    const isKnown = measured.files.some((file) => file.place === part && !file.folder && file.name === name);
    if (stat?.type === 'file' && !isKnown && part.layout.roleOf('', name) === 'log') {
      measured.files.push({ place: part, folder: '', name, role: 'log', stat });
      measured.sizeBytes += chargeFor(stat);
    }
  }
}

function fileOf({ place, folder, name, stat }: Omit<TaskFile, 'role'>, named: NamedRole): TaskFile {
  if (stat.type !== 'file') {
    return { place, folder, name, stat, role: 'other', mayBeLog: undefined };
  }
  const isOpen = named === 'if text' || named === 'on evidence';
  return { place, folder, name, stat, role: isOpen ? 'other' : named, mayBeLog: isOpen ? named : undefined };
}
