import os from 'node:os';

const URGENT = -10;
const USUAL = os.getPriority();

/** On Linux this is the calling thread's alone. A flood competes with whatever is to stop it for a core. */
export function setUrgency(isUrgent: boolean): void {
  try {
    os.setPriority(isUrgent ? URGENT : USUAL);
  } catch {
    // Only root may.
  }
}
