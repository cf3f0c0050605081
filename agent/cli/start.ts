import { loadConfig } from '../config/load.js';
import { Daemon } from '../daemon/daemon.js';

export async function start(options: { config?: string; dryRun?: boolean }): Promise<void> {
  await new Daemon(loadConfig(options.config), options.dryRun === true).run();
}
