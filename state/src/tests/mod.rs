mod dependencies;
mod jobs;
mod random;
