/** Tells a task's owner what the agent did, in `tasklogs.txt` beside the logs. */
import fs from 'node:fs';
import { MAX_NOTICE_BYTES, NOTICE } from '../layouts/file-names.js';
import { enterTask } from '../layouts/places.js';
import { isLog, openTaskFile, readTaskFile, topFile } from '../layouts/task-files.js';
import { closing, type File, using } from '../linux/file.js';
import { sys } from '../linux/sys.js';
import type { Measurement } from '../model/task.js';
import { printable } from '../text/printable.js';

const APPEND = fs.constants.O_RDWR | fs.constants.O_APPEND;

export function noticeLine(nowMs: number, text: string): string {
  return `[tasklogs ${new Date(nowMs).toISOString().slice(0, 19)}Z] ${printable(text)}\n`;
}

/** The file gets the owner and mode of the logs, so that whoever may read those, or uploads them, can read it. */
export function leaveNotice(measured: Measurement, line: string): void {
  const log = measured.files.find(isLog);
  const place = topFile(measured, NOTICE)?.place ?? log?.place ?? measured.parts[0];
  closing((closer) => {
    const dir = closer.add(place && enterTask(place));
    if (!dir) {
      return;
    }
    let file = closer.add(dir.openFile(NOTICE, APPEND));
    if (!file) {
      const { uid, gid, mode } = log?.stat ?? dir.self();
      file = closer.add(dir.create(NOTICE));
      sys.setOwner(file.fd, uid, gid);
      sys.setMode(file.fd, (mode & 0o644) | 0o600);
    }
    if (file.stat.lengthBytes + Buffer.byteLength(line) <= MAX_NOTICE_BYTES) {
      append(file, line);
    }
  });
}

/** Schedulers' pages show the end of `stderr`, and know nothing of our own file. */
export function appendToStderr(measured: Measurement, line: string): void {
  const stderr = topFile(measured, 'stderr');
  if (stderr?.role === 'log') {
    using(openTaskFile(stderr, APPEND), (file) => append(file, line));
  }
}

/** What the owner has been told since the last kill. It outlives the agent's state, and a `sweep`. */
export function noticesSinceKill(measured: Measurement): string {
  try {
    return readTaskFile(measured, NOTICE, MAX_NOTICE_BYTES)?.toString().split('Z] killed: ').at(-1) ?? '';
  } catch {
    return '';
  }
}

function append(file: File, line: string): void {
  const { links, lengthBytes } = file.stat;
  if (links !== 1) {
    return;
  }
  const endsLine = lengthBytes === 0 || file.read({ start: lengthBytes - 1, end: lengthBytes })[0] === 0x0a;
  sys.write(file.fd, Buffer.from(endsLine ? line : `\n${line}`), null);
}
