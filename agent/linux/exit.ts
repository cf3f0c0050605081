import { bind } from './sys.js';

const exit = bind('void _exit(int)');

/** Node's own exit waits for every thread, and one that a hung disk has blocked never ends. */
export function exitAtOnce(code: number): void {
  exit(code);
}
