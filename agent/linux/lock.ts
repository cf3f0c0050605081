import fs from 'node:fs';
import { constants } from 'node:os';
import type { Dir } from './dir.js';
import { check, look } from './sys.js';

const LOCK_EX_NB = 2 | 4;

/** Locks a directory until it is closed or the process ends, however that happens. False if another has it. */
export function tryLock(dir: Dir): boolean {
  const result = look.lock(dir.fd, LOCK_EX_NB);
  return result !== -constants.errno.EAGAIN && check(result, 'lock') === 0;
}

/** The pid that has a directory locked, if it is in our pid namespace. */
export function lockHolder(dir: Dir): number | undefined {
  const { device, inode } = dir.self();
  const hex = (number: number): string => number.toString(16).padStart(2, '0');
  const file = `${hex(Math.floor(device / 2 ** 20))}:${hex(device % 2 ** 20)}:${inode}`;
  const match = new RegExp(`^\\d+: FLOCK +\\w+ +\\w+ +([1-9]\\d*) ${file} `, 'm').exec(
    fs.readFileSync('/proc/locks', 'latin1'),
  );
  return match ? Number(match[1]) : undefined;
}
