/** A moment at which the wall clock was found to have gained on the monotonic one. */
export interface Jump {
  atMs: number;
  byMs: number;
}

/** Less than this is scheduling delay or NTP at work. */
export const JUMP_TOLERANCE_MS = 2000;
const MAX_JUMPS = 64;

/**
 * The jumps to allow for, after the wall clock has moved by `driftMs` more than real time. A step back only makes logs
 * look younger, which is safe, so all it does is undo steps forward.
 */
export function afterDrift(jumps: Jump[], driftMs: number, nowMs: number): Jump[] {
  if (driftMs > 0) {
    const [first, second, ...rest] = jumps;
    const merge = first && second && jumps.length >= MAX_JUMPS;
    const earlier = merge ? [{ atMs: second.atMs, byMs: first.byMs + second.byMs }, ...rest] : jumps;
    return [...earlier, { atMs: nowMs, byMs: driftMs }];
  }
  const last = jumps.at(-1);
  if (!last || driftMs === 0) {
    return jumps;
  }
  if (last.byMs + driftMs <= JUMP_TOLERANCE_MS) {
    return afterDrift(jumps.slice(0, -1), Math.min(0, driftMs + last.byMs), nowMs);
  }
  return [...jumps.slice(0, -1), { atMs: last.atMs + driftMs, byMs: last.byMs + driftMs }];
}

/** A timestamp as today's clock would have written it, so that its age is the time that really passed. */
export function onTodaysClock(stampMs: number, jumps: readonly Jump[]): number {
  return jumps.reduce((stamp, { atMs, byMs }) => (stamp < atMs ? Math.min(stamp + byMs, atMs) : stamp), stampMs);
}
