<robot name="quadruped">
  <link name="trunk">
    <inertial>
      <origin xyz="0 0 0" />
      <mass value="1.6" />
      <inertia ixx="0.0022533" iyy="0.012333" izz="0.01392" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0" />
      <geometry>
        <box size="0.3 0.12 0.05" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" />
      <geometry>
        <box size="0.3 0.12 0.05" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <link name="front_left_thigh">
    <inertial>
      <origin xyz="-0 -0 -0.045" />
      <mass value="0.1" />
      <inertia ixx="8.6667e-05" iyy="8.8133e-05" izz="8.1333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="front_left_shin">
    <inertial>
      <origin xyz="-0 -0 -0.035" />
      <mass value="0.05" />
      <inertia ixx="2.7483e-05" iyy="2.7483e-05" izz="1.6333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="front_left_foot">
    <inertial>
      <origin xyz="0 0 0" />
      <mass value="0.02" />
      <inertia ixx="2.048e-06" iyy="2.048e-06" izz="2.048e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="front_left_hip" type="revolute">
    <parent link="trunk" />
    <child link="front_left_thigh" />
    <origin xyz="0.12 0.08 0" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="front_left_knee" type="revolute">
    <parent link="front_left_thigh" />
    <child link="front_left_shin" />
    <origin xyz="-0 -0 -0.09" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="front_left_ankle" type="fixed">
    <parent link="front_left_shin" />
    <child link="front_left_foot" />
    <origin xyz="-0 -0 -0.09" />
  </joint>
  <link name="front_right_thigh">
    <inertial>
      <origin xyz="-0 -0 -0.045" />
      <mass value="0.1" />
      <inertia ixx="8.6667e-05" iyy="8.8133e-05" izz="8.1333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="front_right_shin">
    <inertial>
      <origin xyz="-0 -0 -0.035" />
      <mass value="0.05" />
      <inertia ixx="2.7483e-05" iyy="2.7483e-05" izz="1.6333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="front_right_foot">
    <inertial>
      <origin xyz="0 0 0" />
      <mass value="0.02" />
      <inertia ixx="2.048e-06" iyy="2.048e-06" izz="2.048e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="front_right_hip" type="revolute">
    <parent link="trunk" />
    <child link="front_right_thigh" />
    <origin xyz="0.12 -0.08 0" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="front_right_knee" type="revolute">
    <parent link="front_right_thigh" />
    <child link="front_right_shin" />
    <origin xyz="-0 -0 -0.09" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="front_right_ankle" type="fixed">
    <parent link="front_right_shin" />
    <child link="front_right_foot" />
    <origin xyz="-0 -0 -0.09" />
  </joint>
  <link name="hind_left_thigh">
    <inertial>
      <origin xyz="-0 -0 -0.045" />
      <mass value="0.1" />
      <inertia ixx="8.6667e-05" iyy="8.8133e-05" izz="8.1333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="hind_left_shin">
    <inertial>
      <origin xyz="-0 -0 -0.035" />
      <mass value="0.05" />
      <inertia ixx="2.7483e-05" iyy="2.7483e-05" izz="1.6333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="hind_left_foot">
    <inertial>
      <origin xyz="0 0 0" />
      <mass value="0.02" />
      <inertia ixx="2.048e-06" iyy="2.048e-06" izz="2.048e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="hind_left_hip" type="revolute">
    <parent link="trunk" />
    <child link="hind_left_thigh" />
    <origin xyz="-0.12 0.08 0" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="hind_left_knee" type="revolute">
    <parent link="hind_left_thigh" />
    <child link="hind_left_shin" />
    <origin xyz="-0 -0 -0.09" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="hind_left_ankle" type="fixed">
    <parent link="hind_left_shin" />
    <child link="hind_left_foot" />
    <origin xyz="-0 -0 -0.09" />
  </joint>
  <link name="hind_right_thigh">
    <inertial>
      <origin xyz="-0 -0 -0.045" />
      <mass value="0.1" />
      <inertia ixx="8.6667e-05" iyy="8.8133e-05" izz="8.1333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.045" />
      <geometry>
        <box size="0.024 0.02 0.1" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="hind_right_shin">
    <inertial>
      <origin xyz="-0 -0 -0.035" />
      <mass value="0.05" />
      <inertia ixx="2.7483e-05" iyy="2.7483e-05" izz="1.6333e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0 -0 -0.035" />
      <geometry>
        <box size="0.014 0.014 0.08" />
      </geometry>
      <material name="metal">
        <color rgba="0.35 0.38 0.42 1" />
      </material>
    </visual>
  </link>
  <link name="hind_right_foot">
    <inertial>
      <origin xyz="0 0 0" />
      <mass value="0.02" />
      <inertia ixx="2.048e-06" iyy="2.048e-06" izz="2.048e-06" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" />
      <geometry>
        <sphere radius="0.016" />
      </geometry>
      <material name="shell">
        <color rgba="0.93 0.55 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="hind_right_hip" type="revolute">
    <parent link="trunk" />
    <child link="hind_right_thigh" />
    <origin xyz="-0.12 -0.08 0" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="hind_right_knee" type="revolute">
    <parent link="hind_right_thigh" />
    <child link="hind_right_shin" />
    <origin xyz="-0 -0 -0.09" />
    <axis xyz="0 1 0" />
    <limit lower="-2.2" upper="2.2" effort="4" velocity="20" />
  </joint>
  <joint name="hind_right_ankle" type="fixed">
    <parent link="hind_right_shin" />
    <child link="hind_right_foot" />
    <origin xyz="-0 -0 -0.09" />
  </joint>
</robot>
