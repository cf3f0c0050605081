/** Opens the files that a measurement found, and finds those that have been unlinked. */
import fs from 'node:fs';
import path from 'node:path';
import { File, using } from '../linux/file.js';
import { isForWriting } from '../linux/proc.js';
import { isSameFile, statThrough } from '../linux/stat.js';
import type { OpenFile } from '../model/process.js';
import type { Measurement, Place, TaskFile } from '../model/task.js';
import { sizeOf } from '../policy/limits.js';
import { enterTask, isSamePlace, locate } from './places.js';

export function isLog(file: TaskFile): boolean {
  return file.role === 'log' || file.role === 'compressed';
}

/** Undefined if the name no longer leads to the file that was measured. */
export function openTaskFile(file: TaskFile, flags: number = fs.constants.O_RDONLY): File | undefined {
  const open = file.descriptor
    ? File.behind(file.descriptor, flags)
    : using(enterTask(file.place, file.folder), (dir) => dir.openFile(file.name, flags));
  if (isSameFile(file.stat, open?.stat)) {
    return open;
  }
  open?.close();
  return undefined;
}

/** A small file at the top of a task's directory. Throws if it is larger than `maxBytes`. */
export function readTaskFile(measured: Measurement, name: string, maxBytes: number): Buffer | undefined {
  const file = topFile(measured, name);
  return file && using(enterTask(file.place), (dir) => dir.readFile(name, maxBytes)?.bytes);
}

export function topFile(measured: Measurement, name: string): TaskFile | undefined {
  return measured.files.find((file) => file.name === name && !file.folder && !file.descriptor);
}

/** Whether any process, in any namespace, has one of the logs open for writing. */
export function hasWriter(files: TaskFile[]): boolean {
  return files.some(
    (file) => isLog(file) && (file.descriptor !== undefined || using(openTaskFile(file), (log) => !log.takeLease())),
  );
}

/**
 * Adds those of `open` that are being written as logs in `places`, but that the measurement could not see: they have
 * been unlinked, or are past the limit on entries. Returns them.
 */
export function addUnseenLogs(measured: Measurement, places: Place[], open: OpenFile[]): OpenFile[] {
  const layouts = [...new Set(places.map((place) => place.layout))];
  return open.filter((file) => {
    const found = file.unlinked || measured.excess ? locate(layouts, file.path) : undefined;
    if (!found || !places.some((place) => isSamePlace(place, found.place))) {
      return false;
    }
    const [folder, name] = [path.dirname(found.rest).replace(/^\.$/, ''), path.basename(found.rest)];
    const stat = statThrough(file.descriptor);
    if (stat?.inode !== file.inode || stat.device !== file.device || stat.links > (measured.excess ? 1 : 0)) {
      return false;
    }
    if (found.place.layout.roleOf(folder, name) !== 'log' || !isForWriting(file)) {
      return false;
    }
    if (measured.files.some((known) => isSameFile(stat, known.stat))) {
      return true;
    }

    measured.files.push({ place: found.place, folder, name, role: 'log', stat, descriptor: file.descriptor });
    if (stat.links > 0) {
      return true;
    }
    measured.sizeBytes += sizeOf(stat);
    const part = measured.parts.find((candidate) => isSamePlace(candidate, found.place));
    if (part) {
      part.allocatedBytes += stat.allocatedBytes;
    } else {
      measured.parts.push({ ...found.place, device: stat.device, allocatedBytes: stat.allocatedBytes, inodes: 1 });
    }
    return true;
  });
}
