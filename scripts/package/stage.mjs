// Lays out the files that both packages install.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { createProgram } from '../../dist/cli/program.js';
import { contents, manifest } from './contents.mjs';
import { licences } from './licences.mjs';
import { manualPage } from './manual.mjs';
import { checkPortable } from './portable.mjs';

export const PATHS = {
  home: '/usr/lib/tasklogs',
  command: '/usr/bin/tasklogs',
  unit: '/usr/lib/systemd/system/tasklogs.service',
  manual: '/usr/share/man/man1/tasklogs.1.gz',
  licences: '/usr/share/doc/tasklogs/copyright',
};

export function stage(tree) {
  const home = `${tree}${PATHS.home}`;
  const isForGlibc = (source) => !/\/musl_\w+$/.test(source);
  for (const name of contents) {
    fs.cpSync(name, `${home}/${name}`, { recursive: true, verbatimSymlinks: true, filter: isForGlibc });
  }
  for (const addon of fs.readdirSync(home, { recursive: true }).filter((name) => name.endsWith('.node'))) {
    checkPortable(`${home}/${addon}`);
  }
  fs.copyFileSync(process.execPath, `${home}/node`);

  const write = (file, content, mode = 0o644) => {
    fs.mkdirSync(path.dirname(`${tree}${file}`), { recursive: true });
    fs.writeFileSync(`${tree}${file}`, content, { mode });
  };
  const unit = fs.readFileSync('scripts/tasklogs.service', 'utf8');
  write(PATHS.command, `#!/bin/sh\nexec ${PATHS.home}/node ${PATHS.home}/dist/cli/main.js "$@"\n`, 0o755);
  write(PATHS.unit, unit.replaceAll('/usr/local/bin/tasklogs', PATHS.command));
  write(PATHS.manual, gzipSync(manualPage(createProgram(manifest.version))));
  write(PATHS.licences, licences());
  // Root runs these files, so only root may change them, whatever the checkout's modes were.
  execFileSync('chmod', ['-R', 'u=rwX,go=rX,a-s', tree]);
}
