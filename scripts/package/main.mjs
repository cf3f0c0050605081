// Builds the .deb and the .rpm for this machine's architecture, with the Node that runs this script inside.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { parseArgs } from 'node:util';
import { buildDeb, buildRpm } from './formats.mjs';
import { checkPortable } from './portable.mjs';
import { stage } from './stage.mjs';

const TOOLS = ['dpkg-deb', 'rpmbuild', 'readelf'];

function buildPackages() {
  const options = { out: { type: 'string', default: 'release' }, revision: { type: 'string', default: '1' } };
  const { out, revision } = parseArgs({ options }).values;
  if (!/^[1-9]\d*$/.test(revision)) {
    throw new Error(`--revision must be a whole number from 1, not "${revision}"`);
  }
  const missing = TOOLS.filter((tool) => spawnSync(tool, ['--version']).status !== 0);
  if (missing.length > 0) {
    throw new Error(`it needs ${missing.join(' and ')}; on Debian, run: apt-get install binutils rpm`);
  }
  checkPortable(process.execPath);

  fs.mkdirSync(out, { recursive: true });
  process.umask(0o022);
  const work = fs.mkdtempSync(path.join(os.tmpdir(), 'tasklogs-package-'));
  try {
    const build = { work, tree: `${work}/tree`, out: path.resolve(out), revision };
    stage(build.tree);
    console.log(buildRpm(build));
    console.log(buildDeb(build));
    fs.copyFileSync('scripts/bootstrap-node.sh', `${build.out}/bootstrap-node.sh`);
    console.log(`${build.out}/bootstrap-node.sh`);
  } finally {
    fs.rmSync(work, { recursive: true, force: true });
  }
}

try {
  buildPackages();
} catch (error) {
  console.error(`npm run package: ${error.message}`);
  process.exitCode = 1;
}
