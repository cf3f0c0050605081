import type { Dir } from './dir.js';
import { bind, check, withErrno } from './sys.js';

const syncfs = bind('int syncfs(int)');

/** Writes out all that a filesystem has pending. btrfs shows freed blocks only after that. */
export function syncFilesystem(dir: Dir): void {
  check(withErrno(syncfs(dir.fd)), 'sync a filesystem');
}
