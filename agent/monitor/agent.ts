import type { Inventory } from '../inventory/inventory.js';
import type { Roots } from '../inventory/roots.js';
import type { Workers } from '../inventory/workers.js';
import type { Clock } from '../model/clock.js';
import type { Config } from '../model/config.js';
import type { Memory } from '../state/memory.js';

/** What lasts from one pass to the next. Reports look at the node through the same. */
export interface Agent {
  readonly config: Config;
  readonly clock: Clock;
  readonly workers: Workers;
  readonly roots: Roots;
  readonly inventory: Inventory;
  readonly memory: Memory;
  /** It was started with `--dry-run`. */
  readonly isDryRun?: boolean;
}
