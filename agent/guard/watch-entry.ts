import type { Watch } from './watch.js';

/** Longer than any round of kills takes. */
const DEAD_WAIT_MS = 15_000;

/** A watch, and what is kept about looking at it. */
export interface WatchEntry {
  readonly watch: Watch;
  /** When its task last showed a sign of life. */
  activeAtMs: number;
  waitMs: number;
  /** The name that inotify has reported since the last look. */
  written?: string;
  /** Its task's size, as the last pass knew it. */
  passBytes?: number;
  /** How many passes in a row have been let off inspecting it. */
  skippedPasses: number;
  /** Its task has been killed, and has not run since. */
  isDead: boolean;
}

/** The agent's own notices and cuts wake tasks that it has killed, and those must not come before a new flood. */
export function urgencyOf({ activeAtMs, isDead }: WatchEntry): number {
  return isDead ? activeAtMs - DEAD_WAIT_MS : activeAtMs;
}
