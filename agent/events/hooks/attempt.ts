import type { Hook } from '../../model/config.js';
import type { Environment } from './environment.js';

/** How one try at one hook went. A failure never repeats a URL, a header or a hook's output. */
export interface Attempt {
  failure?: string;
  /** Trying again would not help. */
  final?: boolean;
  retryAfterMs?: number;
}

export interface Surroundings {
  /** Every hook, whose secrets a program must not inherit. */
  hooks: Hook[];
  environment: Environment;
}
