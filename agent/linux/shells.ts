import path from 'node:path';
import { linkOf } from './proc.js';

const SHELL = /^(sh|ash|dash|bash|[mp]?d?ksh\d*|zsh|busybox)( \(deleted\))?$/;
/** Where a shell parks its own stdout during a redirection. */
export const FIRST_PARKED_FD = 10;

export function isShell(pid: number): boolean {
  return SHELL.test(path.basename(linkOf(pid, 'exe') ?? ''));
}
