/** The names that the agent itself gives to files, and the part of telling logs apart that all layouts share. */
import type { Root } from '../model/config.js';
import type { FileRole } from '../model/task.js';
import { matchesGlob } from '../text/glob.js';

export const ROOT_MARKER = '.tasklogs-root';
export const NOTICE = 'tasklogs.txt';
export const MAX_NOTICE_BYTES = 65_536;
/** None starts with `stdout` or `stderr`, which Spark would take for a rolled log, or is Hadoop's own `log.tmp`. */
export const STAGED = { log: '.tasklogs-log', commit: '.tasklogs-commit', indexPrefix: '.tasklogs-new-' };

const STAGED_NAME = /^\.tasklogs-(log|commit|new-log\.index(\.cleanup)?)$/;
const COMPRESSED = /\.(gz|tgz|bz2|xz|zst|lz4|lzo|snappy|zip|deflate|br|Z)$/;
/** A YARN container's logs. */
export const USUAL_LOGS = /^(stdout|stderr|syslog|debugout)$|^syslog\.|\.log(\.|$)|\.(out|err)$/;

/** Undefined for a file that is neither ours nor a log. A root's `logFiles` replace the layout's own `logs`. */
export function commonRole(root: Root, folder: string, name: string, logs: RegExp): FileRole | undefined {
  if (STAGED_NAME.test(name)) {
    return 'staged';
  }
  if (name === NOTICE && !folder) {
    return 'notice';
  }
  const isLog = root.logFiles
    ? root.logFiles.some((glob) => matchesGlob(glob, glob.includes('/') ? `${folder}/${name}` : name))
    : logs.test(name);
  if (!isLog) {
    return undefined;
  }
  return COMPRESSED.test(name) ? 'compressed' : 'log';
}

/** Whether a log's name says that its writer has moved on to another: `stdout.1`, `app.log.2026-03-01.gz`. */
export function isRotation(name: string): boolean {
  return COMPRESSED.test(name) || /[.-]\d+$/.test(name);
}
